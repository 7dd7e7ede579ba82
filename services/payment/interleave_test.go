package payment

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

type fault string

const (
	faultNone      fault = "none"
	faultDropped   fault = "request dropped"
	faultLostReply fault = "reply lost"
	faultLate      fault = "request arrives after its timeout"
	faultDecline   fault = "final decline"
)

// interleave runs several workers on one order, or on rivals. It returns what operators were told.
func (r *rig) interleave(t *rapid.T, records []*kgo.Record, accidents ...func()) (outcomes []deadletter.Outcome) {
	ctx := context.Background()
	var jobs []func()
	for _, job := range rapid.SliceOfN(rapid.SampledFrom([]string{"handle", "handle", "cancel", "look up"}), 2, 5).Draw(t, "jobs") {
		record := rapid.SampledFrom(records).Draw(t, "order")
		jobs = append(jobs, func() {
			outcome := deadletter.Unsettled
			switch job {
			case "cancel":
				outcome, _ = r.Cancel(ctx, record)
			case "look up":
				outcome, _ = r.LookUp(ctx, record)
			default:
				r.try(ctx, record)
			}
			outcomes = append(outcomes, outcome)
		})
	}
	declinable := []resilience.Operation{resilience.Confirm}
	if len(accidents) == 0 { // a provider that refuses a Create for good does so again after a loss
		declinable = append(declinable, resilience.Create)
	}
	r.runInterleaved(t, jobs, accidents, declinable...)
	return outcomes
}

// runInterleaved runs each job as a worker. Each stops before and after every call to the provider, and the test
// picks who goes on, so a worker can sleep through all that the others do. Each accident happens once, at any step.
func (r *rig) runInterleaved(t *rapid.T, jobs, accidents []func(), declinable ...resilience.Operation) {
	r.setGuard(resilience.Config{ReplayShare: 1})
	r.recent = newRecentIntents()
	calm := rapid.SampledFrom([]int{4, 40}).Draw(t, "calls that work, for each fault")

	// Only one goroutine runs at a time: a step ends when its worker says so.
	var steps []func()
	var next fault
	stopped := make(chan struct{})
	stop := func() {
		resume := make(chan struct{})
		steps = append(steps, func() { close(resume); <-stopped })
		stopped <- struct{}{}
		<-resume
	}
	r.fake.around = func(_ context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if op == resilience.List {
			return do() // its caller holds the shared index, so no other worker could go on
		}
		stop()
		defer stop()
		switch {
		case next == faultDropped:
		case next == faultLostReply:
			_, _ = do()
		case next == faultLate:
			steps = append(steps, func() { _, _ = do() })
		case next == faultDecline && slices.Contains(declinable, op):
			return provider.Intent{}, &provider.Decline{Code: "do_not_honor"}
		default:
			return do()
		}
		return provider.Intent{}, errNoAnswer
	}
	for _, job := range jobs {
		steps = append(steps, func() {
			go func() {
				job()
				stopped <- struct{}{}
			}()
			<-stopped
		})
	}
	steps = append(steps, r.fake.land)
	steps = append(steps, accidents...)

	faults := rapid.SampledFrom(append(slices.Repeat([]fault{faultNone}, calm), faultDropped, faultLostReply, faultLate, faultDecline))
	for len(steps) > 0 {
		i := rapid.IntRange(0, len(steps)-1).Draw(t, "step")
		step := steps[i]
		steps, next = slices.Delete(steps, i, i+1), faults.Draw(t, "fault")
		step()
	}

	r.fake.around = nil
	r.fake.land()
}

func drawCard(t *rapid.T) string {
	return rapid.SampledFrom([]string{cardGood, cardGood, cardSlow, cardBroken, cardDeclined}).Draw(t, "card")
}

// requireTrueEnd discards whatever is left of the order, and checks all that was ever said about it.
func (r *rig) requireTrueEnd(t *rapid.T, record *kgo.Record, outcomes []deadletter.Outcome) []schemas.PaymentCompleted {
	ctx, id := context.Background(), string(record.Key)
	final, err := r.Cancel(ctx, record)
	require.NoError(t, err)
	require.Equal(t, "settled", r.try(ctx, record))

	status, charges := schemas.StatusFailed, 0
	if final == deadletter.Succeeded {
		status, charges = schemas.StatusPaid, 1
	}
	require.NotEqual(t, deadletter.Unsettled, final)
	require.Equal(t, charges, r.fake.charges(id), "paid means charged once, and failed means not charged")
	results := r.results(t, id)
	for _, result := range results {
		require.Equal(t, status, result.Status)
		if ref := result.ProviderRef; ref != "" {
			require.NotEqual(t, provider.IntentOpen, r.fake.intents[ref].State, "nor can it be charged later")
		}
	}
	for _, outcome := range outcomes {
		require.Contains(t, []deadletter.Outcome{deadletter.Unsettled, final}, outcome, "an answer once given stays true")
	}
	require.NoError(t, r.deps.DB.Exec(`DELETE FROM payment_outbox`).Error)
	clear(r.fake.intents)
	return results
}

func TestAnyInterleavingChargesOnceAndPublishesOneTrueResult(t *testing.T) {
	t.Parallel()
	for name, adjust := range map[string]func(*Deps){"a provider with no keys": func(*Deps) {}, "a full provider": withFullProvider} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, orders := newRig(t, adjust), 0
			rapid.Check(t, func(t *rapid.T) {
				orders++
				record := r.record(t, event(fmt.Sprint("o", orders), drawCard(t)))
				require.Len(t, r.requireTrueEnd(t, record, r.interleave(t, []*kgo.Record{record})), 1, "one result per order")
			})
		})
	}
}

func TestAnyInterleavingWithAnEmptiedLedgerChargesOnce(t *testing.T) {
	t.Parallel()
	for name, age := range map[string]time.Duration{"fresh keys": 0, "expired keys": keyLifetime + time.Minute} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, orders := newRig(t, withFullProvider), 0
			r.binding.keyedSince = time.Time{}
			rapid.Check(t, func(t *rapid.T) {
				orders++
				record := r.record(t, aged(event(fmt.Sprint("o", orders), drawCard(t)), age))
				empty := func() { r.emptyLedger(t) }
				// A restore brings back the row as it was before it had an intent.
				restore := func() {
					require.NoError(t, r.deps.DB.Exec(`UPDATE payments SET status = 'pending', intent_id = '', failure_code = ''`).Error)
				}
				accidents := rapid.SliceOfN(rapid.SampledFrom([]func(){empty, restore}), 1, 3).Draw(t, "losses")
				if age > 0 {
					r.fake.keys = nil
				}
				r.requireTrueEnd(t, record, r.interleave(t, []*kgo.Record{record}, accidents...))
				empty()
			})
		})
	}
}
