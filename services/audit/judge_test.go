package audit

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/testenv"
)

func seenAt(stages ...stage) *orderRecord {
	o := &orderRecord{id: "o"}
	for _, s := range stages {
		o.observe(observation{created: 1000, event: event{stage: s, at: 1000, amount: 5, currency: "USD", status: paid, intent: s.String()}})
	}
	return o
}

func evaluateAt(o *orderRecord, now, watermark millis.Time, aggregate *progress) schedule {
	return (&judge{
		now: now, watermark: watermark,
		grace: 100 * time.Millisecond, confirmAfter: 50 * time.Millisecond, sweepLag: 50 * time.Millisecond,
		aggregate: aggregate,
	}).evaluate(o)
}

func TestAGapNeedsItsGraceAndASecondReading(t *testing.T) {
	t.Parallel()
	o := seenAt(ordered)
	assert.EqualValues(t, 1100, evaluateAt(o, 9000, 1099, nil).judge)
	assert.Empty(t, o.suspicions, "the clock does not count, only what was read")

	assert.EqualValues(t, 9050, evaluateAt(o, 9000, 8000, nil).judge)
	evaluateAt(o, 9999, 9049, nil)
	assert.Empty(t, o.findings)

	assert.Zero(t, evaluateAt(o, 9999, 9050, nil), "a finding needs no more work, and is never pruned")
	assert.Len(t, o.findings, 1)
	evaluateAt(o, 12000, 11000, nil)
	assert.Equal(t, millis.Time(9999).Time(), o.findings[0].FoundAt)
}

func TestAnOrderThatWaitsForAnUpgradeIsLostOnlyAGraceAfterThat(t *testing.T) {
	t.Parallel()
	o := seenAt(accepted)
	o.first(accepted).status = pending
	for _, now := range []millis.Time{5000, 6000, 6099, 6100, 6150} {
		assert.Empty(t, o.findings)
		(&judge{now: now, watermark: now, heldAt: min(now, 6000), grace: 100 * time.Millisecond, confirmAfter: 50 * time.Millisecond}).evaluate(o)
	}
	assert.Len(t, o.findings, 1)
}

func TestPaidWithoutChargeWaitsForAFreshLookAtTheIntent(t *testing.T) {
	t.Parallel()
	o := seenAt(ordered, completed)
	open := observation{intent: openIntent{id: "pi", created: 1000, checked: 1500}}
	o.observe(open)
	assert.Equal(t, atOnce, evaluateAt(o, 2000, 2000, nil).askProvider)
	evaluateAt(o, 3000, 3000, nil)
	assert.Empty(t, o.findings)

	open.asked = 2500
	o.observe(open)
	evaluateAt(o, 3000, 3000, nil)
	assert.Len(t, o.findings, 1)
}

func TestTheAggregatesGraceStartsWhenItCanBeRead(t *testing.T) {
	t.Parallel()
	o := seenAt(ordered, completed, charged, orderCopied)
	for _, now := range []millis.Time{5000, 5099, 5100, 5149} {
		evaluateAt(o, now, now, &progress{ReadableSince: 5000, Through: now})
		assert.Empty(t, o.findings)
		assert.Equal(t, 1, o.uncopied)
	}
	evaluateAt(o, 5150, 5150, &progress{ReadableSince: 5000, Through: 5150})
	assert.Len(t, o.findings, 1)
	evaluateAt(o, 9000, 9000, &progress{ReadableSince: 9000, Through: 5150})
	assert.Len(t, o.findings, 1, "an outage does not clear it")
}

func TestAnOrderRecordStaysSmallAndSurvivesStorage(t *testing.T) {
	t.Parallel()
	o := seenAt(accepted)
	o.observe(observation{intent: openIntent{id: "pi_1", created: 1000, checked: 1001}})
	for step := range 1000 {
		o.observe(observation{event: event{stage: ordered, at: 1000}})
		o.observe(observation{event: event{stage: firstRetry, at: 1000, step: step, partition: 3, offset: 1 << 40, timed: true}})
	}
	evaluateAt(o, 2000, 2000, nil)
	assert.Len(t, o.events, 1+2*maxPerStage)
	assert.Equal(t, 999, o.furthest().step)

	stored := o.encode()
	read, err := decodeOrderRecord(o.id, stored)
	require.NoError(t, err)
	assert.Equal(t, o, read)
	for n := range stored {
		_, err := decodeOrderRecord(o.id, stored[:n])
		require.Error(t, err, "cut to %d bytes", n)
	}
}

func TestPercentilesAreWithinABin(t *testing.T) {
	t.Parallel()
	h := histogram{}
	assert.Nil(t, h.percentiles())
	for delay := range time.Duration(1000) {
		h.add((delay + 1) * time.Millisecond)
	}
	d := h.percentiles()
	for want, got := range map[int64]int64{500: d.P50, 950: d.P95, 990: d.P99} {
		assert.GreaterOrEqual(t, got, want)
		assert.Less(t, got, want*12/10)
	}
	for delay := time.Millisecond; delay < 1000*time.Hour; delay += max(delay/100, time.Millisecond) {
		h := histogram{}
		h.add(delay)
		got := h.percentiles().P50
		require.True(t, delay.Milliseconds() <= got && got <= delay.Milliseconds()*119/100, "%s is given as %d ms", delay, got)
	}
}

func TestTheSweepFindsAnOrderThatCommittedBehindTheHead(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "a", r.FormValue("after"))
		_, _ = w.Write([]byte(`{"items":[
			{"id":"b","status":"paid","created_at":"1970-01-01T00:00:01Z"},
			{"id":"c","status":"paid","created_at":"1970-01-01T00:00:03Z"}]}`))
	}))
	defer server.Close()
	e, err := newEndpoint("--orders-url", server.URL, "")
	require.NoError(t, err)

	p, batches := progress{SweptID: "a", HeadID: "c"}, make(chan batch, 1)
	require.NoError(t, (&orderAPI{endpoint: e}).sweep(t.Context(), &p, &batchSender{batches: batches}, 2000))
	found := (<-batches).observations
	require.Len(t, found, 1, "another order may still commit before the young one")
	assert.Equal(t, "b", found[0].orderID)
	assert.Equal(t, progress{SweptID: "b", HeadID: "c"}, p)
}

func TestBadSettingsAreNamed(t *testing.T) {
	t.Parallel()
	require.NoError(t, testenv.Defaults[Config](t).Validate())
	for flag, spoil := range map[string]func(*Config){
		"--audit-grace":         func(c *Config) { c.Grace = 0 },
		"--audit-retention":     func(c *Config) { c.Retention = c.Grace },
		"--audit-bucket":        func(c *Config) { c.Bucket = time.Millisecond },
		"--audit-interval":      func(c *Config) { c.Interval = 0 },
		"--audit-idle-interval": func(c *Config) { c.IdleInterval = 0 },
		"needs --region":        func(c *Config) { c.AggregateBrokers = []string{"127.0.0.1:9092"} },
		"--aggregate-brokers":   func(c *Config) { c.Region, c.AggregateBrokers = "eu", []string{"kafka://a"} },
	} {
		cfg := testenv.Defaults[Config](t)
		spoil(&cfg)
		assert.ErrorContains(t, cfg.Validate(), flag)
	}
	_, err := newEndpoint("--orders-url", "http://user:secret@127.0.0.1", "")
	require.ErrorContains(t, err, "--orders-url")
	assert.NotContains(t, err.Error(), "secret")
}

func TestARepeatOfAPrunedOrderIsUnjudgedForTheRetention(t *testing.T) {
	t.Parallel()
	o := seenAt(ordered)
	o.prunedBefore = 2000
	assert.Zero(t, evaluateAt(o, 9000, 9000, nil).closed)
	assert.EqualValues(t, 9050, evaluateAt(o, 9050, 9050, nil).closed)
	assert.Equal(t, unjudged, o.waitingAt)
	assert.Empty(t, o.history(o.findings).Findings)
}

func TestARepeatedHopGetsWorseByARepeatAndNotByAReplay(t *testing.T) {
	t.Parallel()
	o := seenAt(ordered)
	hop := func(step int) Finding {
		o.observe(observation{event: event{stage: firstRetry, step: step, at: 1000, amount: 5, currency: "USD"}})
		evaluateAt(o, 1000, 1000, nil)
		return append(new(judge).assess(o), Finding{})[0]
	}
	hop(1)
	resolved := hop(1)
	require.Equal(t, duplicated, resolved.Kind)
	assert.False(t, hop(4).worseThan(resolved))
	assert.True(t, hop(4).worseThan(resolved))
}
