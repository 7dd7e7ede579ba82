package regions

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// region is a pipeline and its audit, on a cluster, a database and a provider of their own.
type region struct {
	cluster
	t         *testing.T
	aggregate cluster
	pipeline  *rig.Pipeline
	audit     *rig.Process
	accepted  []string // order ids; read it only while no orders flow
}

func startRegion(t *testing.T, own, aggregate cluster, registry string) *region {
	p := rig.Start(t, "PAYONCE_BROKERS="+own.address, "PAYONCE_TOPIC_PREFIX=", "PAYONCE_REGISTRY="+registry)
	audit := p.Exec("audit", "--serve", "--database", testenv.DatabaseURL(t), "--orders-url", p.Order.URL(),
		"--region", own.name, "--aggregate-brokers", aggregate.address, "--audit-grace", "10m")
	return &region{cluster: own, t: t, aggregate: aggregate, pipeline: p, audit: audit.AwaitReady()}
}

// sendOrders keeps orders flowing until it is stopped.
func (r *region) sendOrders() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	url := r.pipeline.Order.URL()
	var sending sync.WaitGroup
	sending.Go(func() {
		for pace := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-pace {
			answer, err := rig.NewOrder(check.Healthy).Post(url)
			if !assert.NoError(r.t, err) || !assert.Equal(r.t, http.StatusAccepted, answer.Status, answer.Body) {
				return
			}
			r.accepted = append(r.accepted, rig.Decode[check.Order](r.t, answer).ID)
		}
	})
	stop = func() { cancel(); sending.Wait() }
	r.t.Cleanup(stop)
	return stop
}

// abortAResult leaves on payments what a crashed payment service does: a record that never committed.
func (r *region) abortAResult() {
	ctx := r.t.Context()
	client := testenv.Client(r.t, r.kafka(), kgo.TransactionalID("crashed"))
	require.NoError(r.t, client.BeginTransaction())
	require.NoError(r.t, client.ProduceSync(ctx, &kgo.Record{Topic: rig.Payments, Key: []byte("aborted")}).FirstErr())
	require.NoError(r.t, client.EndTransaction(ctx, kgo.TryAbort))
}

// report is the part of GET /v1/audit that this test reads.
type report struct {
	Totals    map[string]int
	Suspected int
	Stages    []struct {
		Name  string
		Count int
	}
	Aggregate struct {
		LagRecords int     `json:"lag_records"`
		LagSeconds float64 `json:"lag_seconds"`
	}
}

func (r report) count(stage string) int {
	for _, s := range r.Stages {
		if s.Name == stage {
			return s.Count
		}
	}
	return 0
}

// await gives a loaded machine's JVMs more time than testenv.Eventually does.
func (r *region) await(what string, condition func(report) bool) (last report) {
	r.t.Helper()
	start := time.Now()
	for pace := time.Tick(500 * time.Millisecond); ; <-pace {
		if last = rig.Get[report](r.t, r.audit.URL()+"/v1/audit"); condition(last) {
			r.t.Logf("%s: %s after %.0fs, with a lag of %d records", r.name, what, time.Since(start).Seconds(), last.Aggregate.LagRecords)
			return last
		}
		require.Less(r.t, time.Since(start), 8*time.Minute, "%s: gave up waiting for %q: %+v", r.name, what, last)
	}
}

// requireMirroredOnce waits for the lag to clear. Then each accepted order must have one charge,
// and one record on each topic of the region, and the aggregate the same bytes and no others.
func (r *region) requireMirroredOnce() {
	r.t.Helper()
	require.NotEmpty(r.t, r.accepted)
	final := r.await("the lag has cleared", func(a report) bool {
		return a.count(copiedOrders) >= len(r.accepted) && a.count(copiedResults) >= len(r.accepted) &&
			a.Aggregate.LagRecords == 0 && a.Suspected == 0
	})
	require.Zero(r.t, final.Aggregate.LagSeconds)
	require.NotEmpty(r.t, final.Totals)
	for kind, n := range final.Totals {
		require.Zero(r.t, n, "%s: findings of kind %s", r.name, kind)
	}

	charges := r.pipeline.Charges()
	for _, topic := range []string{rig.Orders, rig.Payments} {
		originals := r.valuesByKey(r.cluster, topic)
		require.Len(r.t, originals, len(r.accepted))
		for _, id := range r.accepted {
			require.Len(r.t, originals[id], 1, "%s: records of %s on %s", r.name, id, topic)
			require.Len(r.t, charges[id], 1, "%s: charges of %s", r.name, id)
		}
		require.Equal(r.t, originals, r.valuesByKey(r.aggregate, fmt.Sprintf("%s.%s", r.name, topic)))
	}
}

func (r *region) valuesByKey(c cluster, topic string) map[string][]string {
	values := map[string][]string{}
	for _, record := range testenv.ReadAll(r.t, c.kafka(), topic) {
		values[string(record.Key)] = append(values[string(record.Key)], string(record.Value))
	}
	return values
}
