package limits

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

var (
	replayLetters = flag.Int("letters", 10_000, "dead letters in BenchmarkBulkReplay, at least 300")
	providerLimit = flag.Int("provider-limit", 500, "calls a second that the provider allows in BenchmarkBulkReplay")
	limitIsKnown  = flag.Bool("limit-is-known", true, "give BenchmarkBulkReplay's retry service the limit as --provider-rate, or else let it learn from 429s")
)

// The retry delays, the replays' share and the job's rate are the defaults. Live orders arrive throughout the last replay.
func BenchmarkBulkReplay(b *testing.B) {
	const firstDelay, share = 10 * time.Second, 0.25
	for b.Loop() {
		p := rig.Prepare(b)
		p.Payment = p.Exec("payment")
		var orders []*rig.Order
		for _, size := range slices.Compact([]int{300, *replayLetters}) {
			if p.Retry != nil {
				p.Retry.Stop()
			}
			p.Retry = p.Exec("retry").AwaitReady() // with the rig's short delays, to make the letters quickly
			orders = append(orders, makeLetters(b, p, len(orders), size)...)
			p.Retry.Stop()
			p.Retry = p.Exec("retry", "--retry-delays=10s,1m").AwaitReady()

			j := awaitEnd(b, p, p.ReplayAll(), func() {})
			require.Equal(b, "stopped", j.State)
			require.Equal(b, j.Done, j.CameBack)
			require.LessOrEqual(b, j.Done, 50)
			b.ReportMetric(float64(j.Done), fmt.Sprint("sent-of-", size, "-while-broken"))
		}

		p.Payment.Stop()
		p.Retry.Stop()
		p.Env = append(p.Env, "PAYONCE_RETRY_DELAYS=10s,1m")
		if *limitIsKnown {
			p.Env = append(p.Env, fmt.Sprint("PAYONCE_PROVIDER_RATE=", *providerLimit))
		}
		p.Payment, p.Retry = p.Exec("payment"), p.Exec("retry")
		p.AwaitReady()
		p.Provider.SetFaults(fmt.Sprintf(`{"healed":true,"latency_ms":50,"rate_limit":%d}`, *providerLimit))

		var live []*rig.Order
		callsBefore, listsBefore, began := p.Provider.CallCount(), len(p.Provider.Calls(rig.ListIntents)), time.Now()
		j := awaitEnd(b, p, p.ReplayAll(), func() {
			live = append(live, rig.Foreign(check.FlakyOnce))
			p.Write(int32(len(live)%rig.Partitions), live[len(live)-1])
		})
		took := time.Since(began)
		require.Equal(b, rig.Job{ID: j.ID, State: "done", Done: len(orders), Paid: len(orders)}, j)
		p.RequirePaidOnce(append(orders, live...)...)

		calls, late := p.Provider.CallCount()-callsBefore, make([]time.Duration, len(live))
		for i, o := range live {
			confirms := p.Provider.Calls(rig.Confirm, o)
			calls -= len(p.Provider.Calls(rig.Create, o)) + len(p.Provider.Calls(rig.Retrieve, o)) + len(confirms)
			late[i] = confirms[len(confirms)-1].Sub(confirms[0]) - firstDelay
		}
		slices.Sort(late)
		allowed := float64(calls) / (share * float64(*providerLimit))
		b.ReportMetric(float64(calls)/float64(len(orders)), "calls/replay")
		b.ReportMetric(float64(len(p.Provider.Calls(rig.ListIntents))-listsBefore)/float64(len(orders)), "lists/replay")
		b.ReportMetric(took.Seconds(), "s-taken")
		b.ReportMetric(allowed, "s-allowed")
		b.ReportMetric(took.Seconds()/allowed, "taken/allowed")
		b.ReportMetric(late[len(late)/2].Seconds(), "s-late-median")
		b.ReportMetric(late[len(late)-1].Seconds(), "s-late-worst")
		require.Less(b, took.Seconds(), 2*allowed)
	}
}

// makeLetters raises the number of open letters from have to want.
func makeLetters(b *testing.B, p *rig.Pipeline, have, want int) (orders []*rig.Order) {
	for range want - have {
		orders = append(orders, rig.Foreign(check.Broken))
	}
	p.Write(0, orders[:len(orders)/2]...)
	p.Write(1, orders[len(orders)/2:]...)
	everySecond(b, func() bool {
		return rig.Get[struct{ Count int }](b, p.Retry.URL()+"/v1/dead-letters/summary").Count == want
	})
	return orders
}

func awaitEnd(b *testing.B, p *rig.Pipeline, j rig.Job, meanwhile func()) rig.Job {
	everySecond(b, func() bool {
		meanwhile()
		j = p.Job(j)
		return j.Ended()
	})
	return j
}

// everySecond waits for a condition that takes longer than testenv.Eventually allows.
func everySecond(b *testing.B, condition func() bool) {
	for began := time.Now(); !condition(); time.Sleep(time.Second) {
		require.Less(b, time.Since(began), time.Hour)
	}
}
