package payment

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"example.com/payonce/internal/retrytopic"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

type fault string

const (
	faultNone      fault = "none"
	faultDropped   fault = "request dropped"
	faultLostReply fault = "reply lost"
	faultLate      fault = "request arrives after its timeout"
	faultDecline   fault = "final decline"
)

// TestAnyInterleavingChargesOnceAndPublishesOneTrueResult runs several workers on
// one order. Each stops before and after every call to the provider, and the test
// picks who goes on, so a worker can sleep through all that the others do.
func TestAnyInterleavingChargesOnceAndPublishesOneTrueResult(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	orders := 0
	rapid.Check(t, func(t *rapid.T) {
		orders++
		id := fmt.Sprint("o", orders)
		card := rapid.SampledFrom([]string{cardGood, cardGood, cardSlow, cardBroken, cardDeclined}).Draw(t, "card")
		record := r.record(t, event(id, card))
		r.gate = newGate(0, 1, time.Now)
		ctx := context.Background()

		// Only one goroutine runs at a time: a step ends when its worker says so.
		var steps []func()
		var outcomes []retrytopic.Outcome
		var next fault
		stopped := make(chan struct{})
		stop := func() {
			resume := make(chan struct{})
			steps = append(steps, func() { close(resume); <-stopped })
			stopped <- struct{}{}
			<-resume
		}
		r.fake.around = func(_ context.Context, op operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
			stop()
			defer stop()
			switch {
			case next == faultDropped:
			case next == faultLostReply:
				_, _ = do()
			case next == faultLate:
				steps = append(steps, func() { _, _ = do() })
			case next == faultDecline && (op == opCreate || op == opConfirm):
				return provider.Intent{}, &provider.Decline{Code: "do_not_honor"}
			default:
				return do()
			}
			return provider.Intent{}, errNoAnswer
		}
		for _, job := range rapid.SliceOfN(rapid.SampledFrom([]string{"handle", "handle", "cancel", "look up"}), 2, 5).Draw(t, "jobs") {
			steps = append(steps, func() {
				go func() {
					outcome := retrytopic.Unsettled
					switch job {
					case "cancel":
						outcome, _ = r.Cancel(ctx, record)
					case "look up":
						outcome, _ = r.LookUp(ctx, record)
					default:
						r.try(ctx, record)
					}
					outcomes = append(outcomes, outcome)
					stopped <- struct{}{}
				}()
				<-stopped
			})
		}
		steps = append(steps, r.fake.land)

		faults := rapid.SampledFrom([]fault{faultNone, faultNone, faultNone, faultNone, faultDropped, faultLostReply, faultLate, faultDecline})
		for len(steps) > 0 {
			i := rapid.IntRange(0, len(steps)-1).Draw(t, "step")
			step := steps[i]
			steps, next = slices.Delete(steps, i, i+1), faults.Draw(t, "fault")
			step()
		}

		// With the provider healed, a discard settles whatever is left.
		r.fake.around = nil
		r.fake.land()
		final, err := r.Cancel(ctx, record)
		require.NoError(t, err)
		require.Equal(t, "settled", r.try(ctx, record))

		results := r.results(t, id)
		require.Len(t, results, 1, "one result per order")
		if results[0].Status == schemas.StatusPaid {
			require.Equal(t, retrytopic.Succeeded, final)
			require.Equal(t, 1, r.fake.charges(id), "paid means charged once")
		} else {
			require.Equal(t, retrytopic.Failed, final)
			require.Zero(t, r.fake.charges(id), "failed means not charged")
		}
		if ref := results[0].ProviderRef; ref != "" {
			require.NotEqual(t, provider.IntentOpen, r.fake.intents[ref].State, "nor can it be charged later")
		}
		for _, outcome := range outcomes {
			require.Contains(t, []retrytopic.Outcome{retrytopic.Unsettled, final}, outcome, "an answer once given stays true")
		}
		require.NoError(t, r.deps.DB.Exec(`DELETE FROM payment_outbox`).Error)
	})
}
