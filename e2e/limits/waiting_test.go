package limits

import (
	"flag"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

var waitingPayments = flag.Int("waiting-payments", 2000, "debits that BenchmarkWaitingPayments leaves with the bank")

// BenchmarkWaitingPayments places debits that the bank never answers, and then times new orders.
// Those come while the sweep is at its busiest, since its pauses grow with a payment's age.
func BenchmarkWaitingPayments(b *testing.B) {
	const senders = 32
	for b.Loop() {
		p := rig.Prepare(b, "PAYONCE_PARTITIONS=12", "PAYONCE_DATABASE_CONNECTIONS=10")
		mock := rig.Exec(b, nil, "provider", "--listen=127.0.0.1:0").URL() // the rig's own would note every call
		require.Equal(b, http.StatusOK, rig.Call(b, http.MethodPut, mock+"/mock/faults", `{"debit_ms": 1e9}`).Status)
		p.Env = append(p.Env, "PAYONCE_PROVIDER_URL="+mock)
		p.Order, p.Payment, p.Retry = p.Exec("order").Cap(), p.Exec("payment").Cap(), p.Exec("retry").Cap()
		p.AwaitReady()
		total := func(metric string, labels ...string) float64 {
			return p.Payment.Metric(metric, labels...) + p.Retry.Metric(metric, labels...)
		}
		b.ReportMetric(medianOrderTime(b, p), "ms-an-order-before")

		for placed := 0; placed < *waitingPayments; { // in rounds, each short enough for the rig's patience
			round := min(2000, *waitingPayments-placed)
			var sending sync.WaitGroup
			for sender := range senders {
				sending.Go(func() {
					for i := sender; i < round; i += senders {
						p.PlaceWith("pm_mock_debit", rig.Debit)
					}
				})
			}
			sending.Wait()
			placed += round
			p.Payment.AwaitMetric(placed, "payonce_payment_events_total", `event="processing"`)
		}
		testenv.Eventually(b, "every order's record to be done with", func() bool {
			return total("payonce_consumer_in_flight")+total("payonce_consumer_lag") == 0
		})

		b.ReportMetric(medianOrderTime(b, p), "ms-an-order-meanwhile")
		b.ReportMetric(total("payonce_provider_call_seconds_count", `operation="retrieve"`)/float64(*waitingPayments), "reads-a-payment")
		p.RequireNoDetours()
		// The alerts that waiting payments could set off read these.
		for _, metric := range []string{"payonce_dead_letters_open", "payonce_sweep_failing", "payonce_breaker_open", "payonce_state_lost"} {
			require.Contains(b, rig.Call(b, http.MethodGet, p.Retry.URL()+"/metrics", "").Body, metric)
			assert.Zero(b, total(metric), metric)
		}
		rig.ReportMemory(b, p.Order, p.Payment, p.Retry)
	}
}

// medianOrderTime is the milliseconds from placing a card order to seeing it paid.
func medianOrderTime(b *testing.B, p *rig.Pipeline) float64 {
	times := make([]time.Duration, 41)
	for i := range times {
		began := time.Now()
		for o := p.Place(check.Healthy); p.Status(o) != "paid"; time.Sleep(2 * time.Millisecond) {
			require.Less(b, time.Since(began), testenv.Patience, "waiting for %s to be paid", o.ID)
		}
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}
