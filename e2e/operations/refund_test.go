package operations

import (
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/schemas"
)

func TestOfTwoRefundsOfSixtyPercentOneIsRefused(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	o := paid(p, check.Healthy)
	amount, trap := o.Amount*6/10, p.Trap(rig.Refund, o)

	var both sync.WaitGroup
	answers := make([]rig.Answer, 2)
	for i, key := range []string{"first", "second"} {
		both.Go(func() { answers[i] = p.AskToRefund(o, key, amount) })
	}
	both.Wait()
	slices.SortFunc(answers, func(a, b rig.Answer) int { return a.Status - b.Status })
	require.Equal(t, http.StatusAccepted, answers[0].Status, answers[0].Body)
	requireRefusal(t, answers[1], http.StatusUnprocessableEntity, "left to refund")

	t.Log("The ledger refuses one that comes past the API, while the first is still on its way.")
	send := trap.Wait()
	p.WriteCommand(o, schemas.PaymentCommand{Type: schemas.CommandRefund, RefundID: "third-of-" + o.ID, Amount: amount})
	require.Equal(t, "amount_exceeds_captured", p.AwaitRefund(o, "third-of-"+o.ID, "failed").FailureCode)
	send.Pass()
	requireRefunded(t, p, o, amount)
	require.Len(t, p.Provider.Calls(rig.Refund, o), 1)
}

func TestTwoRefundsOfTheSameAmountAreBothMade(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	o := paid(p, check.Healthy)
	p.Refund(o, "first", 500)
	p.Refund(o, "second", 500)
	requireRefunded(t, p, o, 500, 500)
}

// The amounts are small, so that the provider would take a second refund.
func TestOneRefundIsMadeOnce(t *testing.T) {
	t.Parallel()
	// requireOnce puts another refund through the same topic and sweep, behind anything that would repeat the first.
	requireOnce := func(t *testing.T, p *rig.Pipeline, o *rig.Order) {
		p.AwaitRefund(o, p.Refund(o, "behind", 700).ID, "succeeded")
		requireRefunded(t, p, o, 500, 700)
	}

	parallel(t, "it is requested again, on its way and afterwards", func(t *testing.T, p *rig.Pipeline) {
		o := paid(p, check.Healthy)
		trap := p.Trap(rig.Refund, o)
		id := p.Refund(o, "key", 500).ID
		send := trap.Wait()
		require.Equal(t, id, p.Refund(o, "key", 500).ID)
		requireRefusal(t, p.AskToRefund(o, "key", 600), http.StatusUnprocessableEntity, "another amount")
		send.Pass()
		require.Equal(t, p.AwaitRefund(o, id, "succeeded"), p.Refund(o, "key", 500))
		requireOnce(t, p, o)
	})

	loseReply := func(t *testing.T, p *rig.Pipeline) {
		o := paid(p, check.Healthy)
		trap := p.Trap(rig.Refund, o)
		id := p.Refund(o, "key", 500).ID
		send := trap.Wait()
		require.Equal(t, http.StatusOK, send.Deliver())
		send.Drop()
		p.AwaitRefund(o, id, "succeeded")
		p.WriteCommand(o, schemas.PaymentCommand{Type: schemas.CommandRefund, RefundID: id, Amount: 500})
		p.AwaitConsumed(rig.Commands)
		requireOnce(t, p, o)
	}
	parallel(t, "its reply is lost", loseReply)

	t.Run("the provider forgets each key at once", func(t *testing.T) {
		t.Parallel()
		p := rig.Start(t, rig.QuickTakeover()...)
		p.Provider.SetFaults(`{"key_ttl_s": 0}`)
		loseReply(t, p)

		t.Log("The sender dies before it hears the reply.")
		o := paid(p, check.Healthy)
		trap := p.Trap(rig.Refund, o)
		p.Refund(o, "key", 500)
		send := trap.Wait()
		require.Equal(t, http.StatusOK, send.Deliver())
		p.Payment.Kill()
		p.Retry.Kill()
		send.Drop()
		p.Payment = p.Payment.Again()
		requireOnce(t, p, o)
	})
}

var noBalance = rig.Answer{Status: http.StatusBadRequest, Body: `{"error":{"type":"invalid_request_error","code":"balance_insufficient"}}`}

func TestARefusalSaysNothingOfAnEarlierSendThatHasStalled(t *testing.T) {
	t.Parallel()
	stall := func(t *testing.T, p *rig.Pipeline, giveUp func(*rig.Request)) {
		o := paid(p, check.Healthy)
		first, second := p.Trap(rig.Refund, o), p.Trap(rig.Refund, o)
		id := p.Refund(o, "key", 500).ID
		stalled := first.Wait()
		giveUp(stalled)
		second.Wait().Reply(noBalance)
		p.AwaitRefund(o, id, "unknown")

		requireRefusal(t, p.AskToRefund(o, "again", o.Amount), http.StatusUnprocessableEntity, "left to refund")
		rest := p.Refund(o, "again", 0)
		require.Equal(t, o.Amount-500, p.AwaitRefund(o, rest.ID, "succeeded").Amount)
		require.Equal(t, http.StatusOK, stalled.Deliver())
		requireRefunded(t, p, o, 500, o.Amount-500)
		require.NotContains(t, history(t, p, o), "refund failed")
	}
	parallel(t, "its connection closes", func(t *testing.T, p *rig.Pipeline) { stall(t, p, (*rig.Request).Drop) })
	t.Run("it times out", func(t *testing.T) {
		t.Parallel()
		stall(t, rig.Start(t, "PAYONCE_PROVIDER_TIMEOUT=3s"), func(*rig.Request) {})
	})

	parallel(t, "with no earlier send the refund fails, and frees its amount", func(t *testing.T, p *rig.Pipeline) {
		o := paid(p, check.Healthy)
		trap := p.Trap(rig.Refund, o)
		id := p.Refund(o, "key", 0).ID
		trap.Wait().Reply(noBalance)
		require.Equal(t, "balance_insufficient", p.AwaitRefund(o, id, "failed").FailureCode)
		p.Refund(o, "again", 0)
		requireRefunded(t, p, o, o.Amount)
	})
}

// unknownRefund asks for a refund that the provider answers with a stored 500, and has not made so far.
func unknownRefund(p *rig.Pipeline, o *rig.Order, amount int64) (id string, send *rig.Request) {
	trap := p.Trap(rig.Refund, o)
	id = p.Refund(o, "unknown", amount).ID
	send = trap.Wait()
	send.FailForGood()
	p.AwaitRefund(o, id, "unknown")
	return id, send
}

func TestOurTotalsFollowTheProviders(t *testing.T) {
	t.Parallel()
	for webhooks, lost := range map[string]bool{"with webhooks": false, "with none": true} {
		paid := func(p *rig.Pipeline, paymentMethod string) *rig.Order {
			o := paid(p, paymentMethod)
			if lost {
				p.Provider.HoldWebhooks(o)
			}
			return o
		}

		parallel(t, "a refund appears after its 500, "+webhooks, func(t *testing.T, p *rig.Pipeline) {
			o := paid(p, check.Healthy)
			_, send := unknownRefund(p, o, 500)
			require.Zero(t, p.State(o).AmountRefunded)
			require.Equal(t, http.StatusOK, send.CarryOut())
			requireRefunded(t, p, o, 500)
			require.Equal(t, []string{"refund pending", "refund unknown", "refund succeeded"}, history(t, p, o))
		})

		parallel(t, "a refund succeeds and then fails, "+webhooks, func(t *testing.T, p *rig.Pipeline) {
			o := paid(p, "pm_card_refundFail")
			require.Equal(t, "expired_or_canceled_card", p.AwaitRefund(o, p.Refund(o, "key", 0).ID, "failed").FailureCode)
			requireRefunded(t, p, o)
			require.Equal(t, []string{"refund pending", "refund succeeded", "refund failed"}, history(t, p, o))
			require.Equal(t, o.Amount, p.Refund(o, "again", 0).Amount)
		})

		parallel(t, "a refund is made in the Dashboard, "+webhooks, func(t *testing.T, p *rig.Pipeline) {
			o := paid(p, check.Healthy)
			p.AwaitRefund(o, p.RefundByHand(o, 500), "succeeded")
			requireRefunded(t, p, o, 500)
			p.Refund(o, "the rest", 0)
			requireRefunded(t, p, o, 500, o.Amount-500)
		})
	}
}

func TestAPersonResolvesAnUnknownRefund(t *testing.T) {
	t.Parallel()
	resolve := func(t *testing.T, p *rig.Pipeline, id, status string) rig.Answer {
		return rig.Call(t, http.MethodPost, p.Retry.URL()+"/v1/refunds/"+id+"/resolve", `{"status":"`+status+`","by":"Ada","reason":"asked the provider"}`)
	}

	parallel(t, "as failed, which frees its amount", func(t *testing.T, p *rig.Pipeline) {
		o := paid(p, check.Healthy)
		id, _ := unknownRefund(p, o, 0)
		unknown := rig.List[rig.RefundState](t, p.Payment.URL()+"/v1/refunds?status=unknown")
		require.Contains(t, unknown, rig.RefundState{ID: id, Amount: o.Amount, Status: "unknown"})
		requireRefusal(t, p.AskToRefund(o, "again", 0), http.StatusUnprocessableEntity, "nothing is left")

		require.Equal(t, http.StatusOK, resolve(t, p, id, "failed").Status)
		p.AwaitRefund(o, id, "failed")
		requireRefusal(t, resolve(t, p, id, "succeeded"), http.StatusConflict, "only an unknown refund")
		p.Refund(o, "again", 0)
		requireRefunded(t, p, o, o.Amount)
	})

	parallel(t, "as succeeded", func(t *testing.T, p *rig.Pipeline) {
		o := paid(p, check.Healthy)
		id, _ := unknownRefund(p, o, 500)
		require.Equal(t, http.StatusOK, resolve(t, p, id, "succeeded").Status)
		p.AwaitRefund(o, id, "succeeded")
		require.EqualValues(t, 500, p.State(o).AmountRefunded)
	})

	parallel(t, "not against what the provider shows by then", func(t *testing.T, p *rig.Pipeline) {
		o := paid(p, check.Healthy)
		id, send := unknownRefund(p, o, 500)
		poll := p.Trap(rig.ListRefunds, o).Wait() // so that the sweep does not see it first
		require.Equal(t, http.StatusOK, send.CarryOut())
		requireRefusal(t, resolve(t, p, id, "failed"), http.StatusConflict, "this one is succeeded")
		poll.Pass()
		requireRefunded(t, p, o, 500)
	})

	parallel(t, "as failed, and the provider makes it after all", func(t *testing.T, p *rig.Pipeline) {
		o := paid(p, check.Healthy)
		id, send := unknownRefund(p, o, 500)
		require.Equal(t, http.StatusOK, resolve(t, p, id, "failed").Status)
		require.Equal(t, http.StatusOK, send.CarryOut())
		requireRefunded(t, p, o, 500)
	})
}

func TestARefundOfADisputedPaymentIsRefused(t *testing.T) {
	t.Parallel()
	const disputed = "pm_card_createDispute"
	awaitDispute := func(p *rig.Pipeline, o *rig.Order, status string) {
		p.AwaitState(o, "to have a dispute that is "+status, func(s rig.OrderState) bool { return s.DisputeStatus == status })
	}

	parallel(t, "by the API, until the dispute is won", func(t *testing.T, p *rig.Pipeline) {
		o := paid(p, disputed)
		awaitDispute(p, o, "needs_response")
		requireRefusal(t, p.AskToRefund(o, "key", 500), http.StatusConflict, "disputed")
		p.Dashboard("/v1/disputes/"+p.DisputeOf(o), "evidence[uncategorized_text]=winning_evidence")
		awaitDispute(p, o, "won")
		p.Refund(o, "key", 500)
		requireRefunded(t, p, o, 500)
	})

	parallel(t, "by the provider, if we have not heard of the dispute", func(t *testing.T, p *rig.Pipeline) {
		o := rig.NewOrder(disputed)
		trap := p.Trap(rig.ListDisputes, o)
		p.RequirePaidOnce(p.Submit(o))
		id := p.Refund(o, "key", 500).ID
		p.AwaitRecord(o, rig.Events) // the ledger has taken the refund too
		trap.Wait().Pass()
		require.Equal(t, "charge_disputed", p.AwaitRefund(o, id, "failed").FailureCode)

		p.Dashboard("/v1/disputes/"+p.DisputeOf(o)+"/close", "")
		awaitDispute(p, o, "lost")
		requireRefusal(t, p.AskToRefund(o, "again", 500), http.StatusConflict, "disputed")
		requireRefunded(t, p, o)
		require.Equal(t, "paid", p.Status(o))
	})
}

func TestOnlyAFullRefundFreesTheReference(t *testing.T) {
	t.Parallel()
	p := rig.Shared(t)
	reference := "invoice of " + rig.NewOrder(check.Healthy).CustomerID
	o := paid(p, check.Healthy, rig.Terms{"reference": reference})
	p.Refund(o, "a part", 500)
	requireRefunded(t, p, o, 500)
	answer, err := p.Bill(rig.NewOrder(check.Healthy), reference)
	require.NoError(t, err)
	requireRefusal(t, answer, http.StatusConflict, o.ID)
	requireFailed(t, p, p.WriteInvoice(check.Healthy, reference), "duplicate_reference")

	p.Refund(o, "the rest", 0)
	requireRefunded(t, p, o, 500, o.Amount-500)
	p.RequirePaidOnce(p.PlaceInvoice(check.Healthy, reference))
}
