package faults

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/faults/proxy"
)

// extraKills bounds the kills beyond -kills that are spent waiting for a first skipped marker.
const extraKills = 10

// startOnLoneBroker starts two of each service and the audit, with short retry delays. Their logs go under dir.
func startOnLoneBroker(ctx context.Context, t *testing.T, dir string, partitions int, options ...func(*pipeline)) *pipeline {
	logs := filepath.Join(dir, "logs")
	binary := soundBinary(t)
	timing := defaultTiming
	timing.retryDelays = []time.Duration{time.Second, 2 * time.Second}
	p := startPipeline(ctx, t, startParts(t, 1, logs), layout{binary, logs, timing, 2, partitions}, options...)
	p.startAudit(ctx, binary)
	return p
}

// TestLoneBrokerIsKilled restarts the one broker of a pipeline under load. Kafka 4.3 and 4.4 then
// skip the markers of transactions that they complete as they start (KAFKA-20734).
func TestLoneBrokerIsKilled(t *testing.T) {
	skipUnlessAsked(t)
	if *partsFlag != "real" {
		t.Skip("the embedded broker skips no markers: run with -parts real")
	}
	ctx, dir := begin(t), folder(t, "lone")
	p := startOnLoneBroker(ctx, t, dir, *partitionsFlag)

	r := p.run(ctx, trial{seed: *seedFlag, rate: *rateFlag, troubled: 0.2, operations: usualOperations, instead: p.killLoneBroker})
	t.Logf("the broker was killed %d times, and logged %d times that it skipped markers", r.happened(allKilled), r.SkippedMarkers)
	assert.GreaterOrEqual(t, r.happened(allKilled), *killsFlag, "kills")
	assert.Positive(t, r.SkippedMarkers, "no marker was skipped, so the run proves nothing")
	requireSound(t, r, dir)
}

func (p *pipeline) killLoneBroker(ctx context.Context) (incidents []incident) {
	of := func(key kmsg.Key, id string) func(proxy.Request) bool { return request(key, p.prefix+id) }
	moments := []func(context.Context, *pipeline, fault) (string, error){
		killCluster(of(kmsg.EndTxn, "order_outbox-relay")),
		// A consumer's transactional id dies with its process, so somebody else must finish its transaction.
		killCluster(of(kmsg.EndTxn, "payment-retry-0-"), p.instance("retry", 1), p.instance("retry", 2)),
		killCluster(of(kmsg.TxnOffsetCommit, "payment-")),
		killCluster(of(kmsg.EndTxn, "payment_outbox-relay")),
		killCluster(of(kmsg.EndTxn, "payment-")),
	}
	for n := 0; n < *killsFlag || p.parts.skippedMarkers() == 0 && n < *killsFlag+extraKills; n++ {
		kill := fault{kind: &kind{name: allKilled, inject: moments[n%len(moments)]}, target: "broker", length: time.Duration(n) * time.Millisecond}
		incidents = append(incidents, p.inject(ctx, []fault{kill}, 0)...)

		// The next kill could undo a stall, so orders must pass every partition first.
		flowing, cancel := context.WithTimeout(ctx, patience)
		err := p.awaitEnd(flowing, p.placeProbes(flowing, check.FlakyOnce)...)
		cancel()
		if err != nil {
			p.trouble("payments did not flow again after kill %d: %v", n+1, err)
			break
		}
	}
	return incidents
}
