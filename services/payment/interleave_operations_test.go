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

// look is the sweep's work on one order, with no lease: no promise may rest on that.
func (r *rig) look(orderID string) {
	_, _ = r.follow(context.Background(), &watch{OrderID: orderID, Subjects: aboutRefunds | aboutDisputes})
}

func drawJobs(t *rapid.T, jobs ...func()) []func() {
	return rapid.SliceOfN(rapid.SampledFrom(jobs), 2, 7).Draw(t, "jobs")
}

func TestAnyInterleavingOfWaitsCapturesAndCancelsHasOneTrueOutcome(t *testing.T) {
	t.Parallel()
	r, orders := newRig(t, withOperations), 0
	rapid.Check(t, func(t *rapid.T) {
		orders++
		order := present(event(fmt.Sprint("o", orders), rapid.SampledFrom([]string{cardGood, cardAsks, cardSlow}).Draw(t, "card")))
		id, authenticated := order.OrderID, provider.IntentSucceeded
		if order.PaymentMethod != cardSlow && rapid.Bool().Draw(t, "manual") {
			order, authenticated = manual(order), provider.IntentAuthorized
		}
		record := r.record(t, order)
		handle, look := func() { r.try(context.Background(), record) }, func() { r.look(id) }
		if rapid.Bool().Draw(t, "waits already") {
			handle()
		}
		ask := func(command schemas.PaymentCommand) func() {
			asked := r.commandRecord(t, order, command)
			return func() { _ = r.takeCommand(context.Background(), asked); look() }
		}
		r.runInterleaved(t, drawJobs(t, handle, look, ask(cancelCommand), ask(captureOf(1000)), ask(captureOf(1500))),
			rapid.SliceOfN(rapid.SampledFrom([]func(){
				func() { r.fake.move(id, provider.IntentRequiresAction, authenticated, "") },
				func() { r.fake.move(id, provider.IntentRequiresAction, provider.IntentOpen, "authentication_failure") },
				func() { r.fake.move(id, provider.IntentAuthorized, provider.IntentCanceled, "authorization_expired") },
				func() { r.pass(r.actionTimeout) },
			}), 0, 3).Draw(t, "meanwhile"), resilience.Confirm, resilience.Capture)

		// Only the watches that were stored may finish the work.
		r.command(t, order, cancelCommand)
		r.sweepFor(t, time.Minute)
		g := r.load(t, id)
		require.True(t, g.settled())
		r.events(t, id)
		for _, intent := range r.fake.intents {
			require.NotContains(t, []provider.IntentState{provider.IntentAuthorized, provider.IntentRequiresAction}, intent.State)
			if intent.Received != nil {
				require.Equal(t, []int64{g.CaptureAmount, g.CaptureAmount}, []int64{intent.Received.Amount, r.results(t, id)[0].AmountCaptured})
			}
		}
		require.Len(t, r.requireTrueEnd(t, record, nil), 1, "one result per order")
	})
}

func TestAnyInterleavingMakesARefundOnceAndWithinTheCapture(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		keys     time.Duration
		restores bool
	}{"keys": {day, false}, "no keys": {0, false}, "restores": {day, true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, orders := newRig(t, withOperations), 0
			fake := r.operations()
			fake.keyLifetime = c.keys
			rapid.Check(t, func(t *rapid.T) {
				orders++
				order := r.paid(t, fmt.Sprint("o", orders))
				id, intentID := order.OrderID, r.load(t, order.OrderID).IntentID
				fake.refunds, fake.disputes = nil, nil
				jobs, ids := []func(){func() { r.look(id) }}, []string{id + "a", id + "b", id + "c"}
				for i, amount := range []int64{1200, 1200, 700} {
					asked := r.commandRecord(t, order, refundOf(ids[i], amount))
					jobs = append(jobs, func() { _ = r.takeCommand(context.Background(), asked); r.look(id) })
				}
				meanwhile := []func(){func() {
					if len(fake.refunds) > 0 {
						fake.refunds[0].State = provider.RefundFailed
					}
				}, func() {
					fake.disputes = []provider.Dispute{{ID: "dp", IntentID: intentID, Status: provider.DisputeWarningUnderReview}}
				}, func() {
					fake.disputes = []provider.Dispute{{ID: "dp", IntentID: intentID, Status: provider.DisputeWarningClosed}}
				}}
				if c.restores {
					meanwhile = append(meanwhile, func() { require.NoError(t, r.deps.DB.Exec(`DELETE FROM payment_refunds`).Error) })
				}
				// A day passes between the rounds. A worker that sleeps through it, just before its send, is the stated limit.
				for range 2 {
					clear(fake.refundKeys)
					r.pass(day)
					r.runInterleaved(t, drawJobs(t, jobs...), rapid.SliceOfN(rapid.SampledFrom(meanwhile), 0, 2).Draw(t, "meanwhile"), resilience.Refund)
				}
				r.look(id)

				g := r.load(t, id)
				require.Equal(t, fake.refunded(intentID), g.refunded(), "our total follows the provider's")
				require.Len(t, g.disputes, len(fake.disputes))
				for _, d := range fake.disputes {
					require.Equal(t, d.Status, g.disputeStatus())
				}
				for _, refundID := range ids {
					require.LessOrEqual(t, fake.made(refundID), 1)
				}
				if !c.restores { // what a restore has lost is for a recovery to put back
					require.LessOrEqual(t, g.refunded(), g.captured())
					requireFailuresStayTrue(t, fake, r.events(t, id))
				}
				require.NoError(t, r.deps.DB.Exec(`DELETE FROM payment_outbox`).Error)
			})
		})
	}
}

func requireFailuresStayTrue(t *rapid.T, fake *operationsProvider, events []schemas.PaymentEvent) {
	failed := map[string]bool{}
	for _, e := range events {
		if failed[e.RefundID] || e.RefundStatus == schemas.RefundFailed {
			failed[e.RefundID] = true
			require.Equal(t, schemas.RefundFailed, e.RefundStatus)
			require.False(t, slices.ContainsFunc(fake.refunds, func(r provider.Refund) bool {
				return r.RequestID == e.RefundID && r.State != provider.RefundFailed
			}), "a refund that was called failed has moved money")
		}
	}
}

func TestAnyInterleavingChargesOnceInOneCall(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]time.Duration{"no keys": 0, "keys": day} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, orders := newRig(t, withOneCall(keys)), 0
			rapid.Check(t, func(t *rapid.T) {
				orders++
				record := r.record(t, event(fmt.Sprint("o", orders), drawCard(t)))
				outcomes := r.interleave(t, []*kgo.Record{record})
				// Every send has arrived by now, so a person can tell.
				_, err := r.Resolve(context.Background(), record, deadletter.Resolution{Outcome: deadletter.Failed})
				require.NoError(t, err)
				require.Len(t, r.requireTrueEnd(t, record, outcomes), 1, "one result per order")
			})
		})
	}
}

// The sweep's writes lie between its calls too. Its watch is leased when it dies.
func TestACrashAtAnyStepOfAnOperationEndsInOneOutcome(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	fake := r.operations()
	waiting := func(order schemas.OrderCreated, commands ...schemas.PaymentCommand) {
		require.Equal(t, "waiting", r.try(t.Context(), r.record(t, order)))
		for _, command := range commands {
			r.command(t, order, command)
		}
	}
	for name, c := range map[string]struct {
		calls      []resilience.Operation
		begin, end func(id string)
	}{
		"capture": {
			[]resilience.Operation{resilience.Retrieve, resilience.Capture},
			func(id string) { waiting(manual(event(id, cardGood)), captureOf(700)) },
			func(id string) {
				r.requireResult(t, id, "")
				require.EqualValues(t, 700, r.results(t, id)[0].AmountCaptured)
			},
		},
		"cancel": {
			[]resilience.Operation{resilience.Retrieve, resilience.Cancel},
			func(id string) { waiting(manual(event(id, cardGood)), cancelCommand) },
			func(id string) { r.requireResult(t, id, codeCanceledByRequest) },
		},
		"early cancel": {
			[]resilience.Operation{resilience.Create, resilience.Cancel},
			func(id string) { r.command(t, event(id, cardGood), cancelCommand) },
			func(id string) { r.requireResult(t, id, codeCanceledByRequest) },
		},
		"deadline": {
			[]resilience.Operation{resilience.Retrieve, resilience.Cancel},
			func(id string) { waiting(present(event(id, cardAsks))); r.pass(r.actionTimeout) },
			func(id string) { r.requireResult(t, id, codeActionTimeout) },
		},
		"refund": {
			[]resilience.Operation{resilience.ListRefunds, resilience.Refund},
			func(id string) { r.command(t, r.paid(t, id), refundOf(id, 700)) },
			func(id string) {
				require.Equal(t, []string{"refund_changed pending", "refund_changed succeeded"}, r.story(t, id))
				require.Equal(t, 1, fake.made(id))
			},
		},
		"dispute": {
			[]resilience.Operation{resilience.ListDisputes},
			func(id string) {
				r.paid(t, id)
				d := provider.Dispute{ID: "dp", IntentID: r.load(t, id).IntentID, Status: provider.DisputeLost}
				fake.disputes = append(fake.disputes, d)
				require.NoError(t, r.takeHint(t.Context(), provider.Hint{About: provider.AboutDispute, IntentID: d.IntentID}))
			},
			func(id string) { require.Equal(t, []string{"dispute_opened dp", "dispute_closed dp"}, r.story(t, id)) },
		},
	} {
		steps := 2 * len(c.calls)
		for first := 1; first <= steps; first++ {
			for second := range steps + 1 { // the rerun dies too, or with 0 does not
				id := fmt.Sprintf("%s-%d-%d", name, first, second)
				c.begin(id)
				r.fake.takeCalls()
				sweep := func() {
					r.pass(leaseLength + time.Second)
					watches, _ := r.ledger.leaseWatches(t.Context(), 1)
					for _, w := range watches {
						_ = r.serve(t.Context(), w)
					}
				}
				require.True(t, r.dieAt(first, sweep), id)
				require.Equal(t, c.calls[:first/2], append([]resilience.Operation{}, r.fake.takeCalls()...), id)
				clear(fake.refundKeys)
				r.dieAt(second, sweep)
				sweep()
				c.end(id)
				require.NoError(t, r.deps.DB.Exec(`DELETE FROM payment_watches`).Error)
			}
		}
	}
}

func TestACrashAtAnyStepOfAChargeInOneCallEndsInOneResult(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOneCall(day))
	r.paid(t, "first")
	for first := 1; first <= 4; first++ {
		for second := range 5 {
			id := fmt.Sprintf("%d-%d", first, second)
			record := r.record(t, event(id, cardGood))
			require.True(t, r.crashAt(t.Context(), first, record), id)
			r.crashAt(t.Context(), second, record)
			require.Equal(t, "settled", r.try(t.Context(), record), id)
			r.requireResult(t, id, "")
		}
	}
}
