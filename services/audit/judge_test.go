package audit

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/testenv"
)

func seenAt(stages ...stage) *dossier {
	d := &dossier{id: "o"}
	for _, s := range stages {
		d.note(sighting{created: 1000, mark: mark{stage: s, at: 1000, amount: 5, currency: "USD", status: paid, intent: s.String()}})
	}
	return d
}

func ruleAt(d *dossier, now, horizon millis, aggregate *progress) agenda {
	return (&judge{now: now, horizon: horizon, grace: 100, confirm: 50, sweepLag: 50, aggregate: aggregate}).rule(d)
}

func TestAGapNeedsItsGraceAndASecondReading(t *testing.T) {
	t.Parallel()
	d := seenAt(ordered)
	assert.EqualValues(t, 1100, ruleAt(d, 9000, 1099, nil).judge)
	assert.Empty(t, d.doubts, "the clock does not count, only what was read")

	assert.EqualValues(t, 9050, ruleAt(d, 9000, 8000, nil).judge)
	ruleAt(d, 9999, 9049, nil)
	assert.Empty(t, d.findings)

	assert.Zero(t, ruleAt(d, 9999, 9050, nil), "a finding needs no more work, and is never pruned")
	assert.Len(t, d.findings, 1)
	ruleAt(d, 12000, 11000, nil)
	assert.Equal(t, millis(9999).time(), d.findings[0].FoundAt)
}

func TestPaidWithoutChargeWaitsForAFreshLookAtTheIntent(t *testing.T) {
	t.Parallel()
	d := seenAt(ordered, completed)
	open := sighting{intent: openIntent{id: "pi", created: 1000, checked: 1500}}
	d.note(open)
	assert.EqualValues(t, 2000, ruleAt(d, 2000, 2000, nil).askProvider)
	ruleAt(d, 3000, 3000, nil)
	assert.Empty(t, d.findings)

	open.asked = 2500
	d.note(open)
	ruleAt(d, 3000, 3000, nil)
	assert.Len(t, d.findings, 1)
}

func TestTheAggregatesGraceStartsWhenItCanBeRead(t *testing.T) {
	t.Parallel()
	d := seenAt(ordered, completed, charged, orderCopied)
	for _, now := range []millis{5000, 5099, 5100, 5149} {
		ruleAt(d, now, now, &progress{ReadableSince: 5000, Through: now})
		assert.Empty(t, d.findings)
		assert.Equal(t, 1, d.uncopied)
	}
	ruleAt(d, 5150, 5150, &progress{ReadableSince: 5000, Through: 5150})
	assert.Len(t, d.findings, 1)
	ruleAt(d, 9000, 9000, &progress{ReadableSince: 9000, Through: 5150})
	assert.Len(t, d.findings, 1, "an outage does not clear it")
}

func TestADossierStaysSmallAndSurvivesStorage(t *testing.T) {
	t.Parallel()
	d := seenAt(accepted)
	d.note(sighting{intent: openIntent{id: "pi_1", newer: "pi_2", created: 1000, checked: 1001}})
	for step := range 1000 {
		d.note(sighting{mark: mark{stage: ordered, at: 1000}})
		d.note(sighting{mark: mark{stage: firstRetry, at: 1000, step: step, partition: 3, offset: 1 << 40, timed: true}})
	}
	ruleAt(d, 2000, 2000, nil)
	assert.Len(t, d.marks, 1+2*maxPerStage)
	assert.Equal(t, 999, d.furthest().step)

	stored := d.encode()
	read, err := decodeDossier(d.id, stored)
	require.NoError(t, err)
	assert.Equal(t, d, read)
	for n := range stored {
		_, err := decodeDossier(d.id, stored[:n])
		require.Error(t, err, "cut to %d bytes", n)
	}
}

func TestPercentilesAreWithinABin(t *testing.T) {
	t.Parallel()
	h := histogram{}
	assert.Nil(t, h.percentiles())
	for delay := range millis(1000) {
		h.add(delay + 1)
	}
	d := h.percentiles()
	for want, got := range map[int64]int64{500: d.P50, 950: d.P95, 990: d.P99} {
		assert.GreaterOrEqual(t, got, want)
		assert.Less(t, got, want*12/10)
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
	require.NoError(t, (&orderAPI{endpoint: e}).sweep(t.Context(), &p, &feed{batches: batches}, 2000))
	found := (<-batches).sightings
	require.Len(t, found, 1, "another order may still commit before the young one")
	assert.Equal(t, "b", found[0].orderID)
	assert.Equal(t, progress{SweptID: "b", HeadID: "c"}, p)
}

func TestBadSettingsAreNamed(t *testing.T) {
	t.Parallel()
	require.NoError(t, testenv.Defaults[Config](t).Validate())
	for flag, spoil := range map[string]func(*Config){
		"--audit-grace":       func(c *Config) { c.Grace = 0 },
		"--audit-retention":   func(c *Config) { c.Retention = c.Grace },
		"--audit-bucket":      func(c *Config) { c.Bucket = time.Millisecond },
		"--audit-interval":    func(c *Config) { c.Interval = 0 },
		"needs --region":      func(c *Config) { c.AggregateBrokers = []string{"127.0.0.1:9092"} },
		"--aggregate-brokers": func(c *Config) { c.Region, c.AggregateBrokers = "eu", []string{"kafka://a"} },
	} {
		cfg := testenv.Defaults[Config](t)
		spoil(&cfg)
		assert.ErrorContains(t, cfg.Validate(), flag)
	}
	_, err := newEndpoint("--provider-url", "http://user:secret@127.0.0.1", "")
	require.ErrorContains(t, err, "--provider-url")
	assert.NotContains(t, err.Error(), "secret")
}

func TestARepeatOfAPrunedOrderIsUnjudgedForTheRetention(t *testing.T) {
	t.Parallel()
	d := seenAt(ordered)
	d.prunedBefore = 2000
	assert.Zero(t, ruleAt(d, 9000, 9000, nil).closed)
	assert.EqualValues(t, 9050, ruleAt(d, 9050, 9050, nil).closed)
	assert.Equal(t, unjudged, d.place)
	assert.Empty(t, d.history().Findings)
}
