package faults

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestShortRun leaves promise 5 unjudged: it has no calm, and must pass on an overloaded machine.
func TestShortRun(t *testing.T) {
	ctx, dir := begin(t), folder(t, "short")
	p := startPipeline(ctx, t, startEmbeddedParts(t), layout{soundBinary(t), filepath.Join(dir, "logs"), shortTiming, 2, 4})
	p.startAudit(ctx, p.binary)
	p.startNotify(ctx)
	r := p.run(ctx, trial{seed: *seedFlag, duration: 8 * time.Second, pace: shortPace, rate: 50, troubled: 0.5, operations: 0.25})
	requireSound(t, r, dir)
}

func TestFaults(t *testing.T) {
	skipUnlessAsked(t)
	require.Positive(t, *rateFlag, "-rate")
	require.Positive(t, *durationFlag, "-duration")
	require.GreaterOrEqual(t, *quietFlag, time.Duration(0), "-quiet")
	require.False(t, *timedFlag && *quietFlag < fullPace.quiet, "promise 5 is judged in the quiet spells: a shorter -quiet needs -timed=false")
	if deadline, ok := t.Deadline(); ok && time.Until(deadline) < *durationFlag+4*time.Minute {
		t.Fatalf("go test would time out before a run of %s has drained: put -timeout 0 before -args", *durationFlag)
	}
	timing := defaultTiming
	timing.retryDelays = nil
	for text := range strings.SplitSeq(*delaysFlag, ",") {
		delay, err := time.ParseDuration(strings.TrimSpace(text))
		require.NoError(t, err, "-retry-delays")
		timing.retryDelays = append(timing.retryDelays, delay)
	}

	ctx, dir := begin(t), folder(t, "")
	logs := filepath.Join(dir, "logs")
	binary := soundBinary(t)
	p := startPipeline(ctx, t, startParts(t, 3, logs), layout{binary, logs, timing, 2, *partitionsFlag})
	p.startAudit(ctx, p.binary)
	p.startNotify(ctx)
	tr := trial{seed: *seedFlag, duration: *durationFlag, pace: fullPace, rate: *rateFlag, troubled: 0.1, operations: usualOperations, recovery: *recoveryFlag}
	tr.pace.quiet = *quietFlag
	if *timedFlag {
		tr.warmUp, tr.calm = 20*time.Second, 12*time.Second
	}
	r := p.run(ctx, tr)
	assert.Equal(t, *timedFlag, r.Timed > 0, "whether any order was judged for promise 5")
	assert.GreaterOrEqual(t, r.refunds()*100, 11*int(p.book.dealt.Load()), "a run needs 11 refunds for every 100 orders")
	for _, op := range operations {
		assert.Positive(t, r.Operations[op.name], "the operation %q never happened", op.name)
	}
	// Only a 500 that did no work leaves a refund unknown, and one spell of errors can miss every refund.
	if r.happened("errors") >= 3 {
		assert.Positive(t, r.Operations[resolved], "no refund became unknown")
	}
	requireSound(t, r, dir)
}

func requireSound(t *testing.T, r report, dir string) {
	require.NoError(t, r.write(dir))
	t.Log(r.summary())
	for _, violation := range r.Violations[:min(len(r.Violations), violationsShown)] {
		t.Error(violation)
	}
	// A run in which the faults hit nothing proves nothing.
	assert.Positive(t, r.Refunds["succeeded"], "no refund succeeded")
	for _, i := range r.Incidents {
		if i.Kind == lostCommit || i.Kind == lateCommit || i.Kind == killed || i.Kind == allKilled {
			assert.Positive(t, r.happened(i.Kind), "%s never happened", i.Kind)
		}
	}
}
