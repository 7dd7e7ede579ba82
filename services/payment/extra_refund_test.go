package payment

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

// The fake lets refunds exceed their charge, so here only the service keeps a charge from being refunded twice.
// e2e/operations has the cases that need the mock.

// chargedTwice pays an order, and returns the id of a second charge.
func (r *rig) chargedTwice(t *testing.T, orderID string, adjust ...func(*provider.Intent)) string {
	r.paid(t, orderID)
	return r.plant(orderID, provider.IntentSucceeded, adjust...)
}

// refundCharge returns the answer's code, and then the refund's status and amount, or the problem's detail.
func (r *rig) refundCharge(t *testing.T, ref, orderID string) string {
	var answer map[string]any
	code := r.request(t, http.MethodPost, "/v1/charges/"+ref+"/refund", fmt.Sprintf(`{"order_id":%q,"by":"ann","reason":"twice"}`, orderID), &answer)
	if code != http.StatusOK {
		return fmt.Sprint(code, " ", answer["detail"])
	}
	return fmt.Sprint(code, " ", answer["status"], " ", answer["amount"])
}

func (r *rig) outcomes(t *testing.T, ref string) (outcomes []string) {
	for _, entry := range r.activity(t) {
		if entry.Target == ref {
			outcomes = append(outcomes, entry.Outcome)
		}
	}
	return outcomes
}

func TestAChargeIsRefundedOnlyIfItIsSurelyAnExtraOne(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	fake := r.operations()
	paying := func(id string) string { return r.load(t, id).IntentID }
	dispute := func(ref string) {
		fake.disputes = append(fake.disputes, provider.Dispute{ID: "dp" + ref, IntentID: ref, Status: provider.DisputeNeedsResponse})
	}
	requireRefused := func(id, ref, why string) {
		var shown chargeDetail
		require.Equal(t, http.StatusOK, r.request(t, http.MethodGet, "/v1/charges/"+ref, "", &shown))
		require.False(t, shown.Refundable, id)
		require.Contains(t, shown.WhyNot, why)
		require.Equal(t, "409 "+shown.WhyNot, r.refundCharge(t, ref, id))
		require.NotContains(t, fake.takeCalls(), resilience.Refund)
		require.Empty(t, r.outcomes(t, ref))
	}
	for why, prepare := range map[string]func(id string) (ref string){
		"the charge that pays the order: to give": func(id string) string { r.chargedTwice(t, id); return paying(id) },
		"another deployment": func(id string) string {
			return r.chargedTwice(t, id, func(i *provider.Intent) { i.Deployment = "staging" })
		},
		"shows it as processing": func(id string) string {
			return r.chargedTwice(t, id, func(i *provider.Intent) { i.State = provider.IntentProcessing })
		},
		"another system's with the same": func(id string) string { return r.chargedTwice(t, id, func(i *provider.Intent) { i.Amount = 5 }) },
		"no whole amount": func(id string) string {
			return r.chargedTwice(t, id, func(i *provider.Intent) { i.Received = &provider.Received{Amount: 7, ProviderUnits: true} })
		},
		"has no order":  func(id string) string { return r.plant(id, provider.IntentSucceeded) },
		"has not ended": func(id string) string { r.opened(t, id); return r.plant(id, provider.IntentSucceeded) },
		"does not confirm": func(id string) string {
			ref := r.chargedTwice(t, id)
			fake.intents[paying(id)].State = provider.IntentCanceled
			return ref
		},
		"may be the order's only payment": func(id string) string {
			ref := r.chargedTwice(t, id)
			require.NoError(t, r.deps.DB.Exec(`UPDATE payments SET intent_id = 'forgotten' WHERE order_id = ?`, id).Error)
			return ref
		},
		"itself refunded as a second charge": func(id string) string {
			second, first := r.chargedTwice(t, id), paying(id)
			require.Equal(t, "200 succeeded 1999", r.refundCharge(t, second, id))
			require.NoError(t, r.deps.DB.Exec(`UPDATE payments SET intent_id = ? WHERE order_id = ?`, second, id).Error)
			return first
		},
		"was refunded by hand": func(id string) string {
			ref := r.chargedTwice(t, id)
			fake.addRefund(provider.Refund{IntentID: paying(id), Amount: 1999})
			return ref
		},
		"to give it back, refund the order": func(id string) string { // an operator has named it by another of its ids
			ref := paying(r.paid(t, id).OrderID)
			fake.intents["alias"] = fake.intents[ref]
			require.NoError(t, r.deps.DB.Exec(`UPDATE payments SET intent_id = 'alias' WHERE order_id = ?`, id).Error)
			return ref
		},
		"this charge is disputed": func(id string) string { ref := r.chargedTwice(t, id); dispute(ref); return ref },
		") is disputed":           func(id string) string { ref := r.chargedTwice(t, id); dispute(paying(id)); return ref },
		"has been refunded in full": func(id string) string {
			return fake.addRefund(provider.Refund{IntentID: r.chargedTwice(t, id), Amount: 1999}).IntentID
		},
		"belongs to another order": func(id string) string {
			r.paid(t, id)
			ref := paying(r.paid(t, "relabelled").OrderID)
			fake.intents[ref].OrderID = id
			return ref
		},
		"nothing to do with the order": func(id string) string {
			ref := r.chargedTwice(t, id)
			_, err := r.ledger.noteUnrelated(t.Context(), r.load(t, id).payment, []string{ref})
			require.NoError(t, err)
			return ref
		},
	} {
		ref := prepare(why)
		fake.takeCalls()
		requireRefused(why, ref, why)
	}

	ref := r.chargedTwice(t, "o1")
	require.Contains(t, r.refundCharge(t, ref, "o2"), `422 "order_id" is not on this charge, which was made for order "o1"`)
	nameless := r.plant("", provider.IntentSucceeded)
	require.Contains(t, r.refundCharge(t, nameless, "o1"), "422")
	require.Contains(t, r.refundCharge(t, "pi_none", "o1"), "404")
	for _, unknown := range []string{nameless, "pi_none", "%00", "%2e%2e"} {
		require.Equal(t, http.StatusNotFound, r.request(t, http.MethodGet, "/v1/charges/"+unknown, "", nil), unknown)
	}
	for field, body := range map[string]string{
		"order_id": `{"by":"ann","reason":"twice"}`, "by": `{"order_id":"o1","by":" ","reason":"twice"}`, "reason": `{"order_id":"o1","by":"ann"}`,
	} {
		var problem httpserve.Problem
		require.Equal(t, http.StatusUnprocessableEntity, r.request(t, http.MethodPost, "/v1/charges/"+ref+"/refund", body, &problem))
		require.Equal(t, field, problem.Field)
	}

	r.setPause(t, true) // this instance has not heard of it yet
	requireRefused("o1", ref, "paused")
	r.setPause(t, false)
	alarm := &recovery.Alarm{Service: name, Cause: recovery.LedgerBehindProvider, Detail: "a test"}
	require.ErrorAs(t, r.Monitor().Raise(t.Context(), alarm, r.Monitor().Recovered()), &alarm)
	requireRefused("o1", ref, "payonce recover")
}

func TestAnExtraChargeIsRefundedOnceWhateverIsLost(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	fake := r.operations()
	ref := r.chargedTwice(t, "o1")
	fake.addRefund(provider.Refund{IntentID: ref, Amount: 499})

	t.Log("The money moves, and from then on nothing is heard.")
	moved := false
	fake.around = func(_ context.Context, op resilience.Operation, _ string, do func() (provider.Intent, error)) (provider.Intent, error) {
		if op == resilience.Refund {
			require.Equal(t, []string{"pending"}, r.outcomes(t, ref), "the entry comes first")
			_, _ = do()
			moved = true
		}
		if moved {
			return provider.Intent{}, errNoAnswer
		}
		return do()
	}
	require.Equal(t, "503 "+errRefundUnanswered.Error(), r.refundCharge(t, ref, "o1"))
	fake.around = nil
	clear(fake.refundKeys)
	entry := activity.Entry{Action: "refund_charge", By: "ann", Reason: "twice", OrderID: "o1", Target: ref, Amount: 1500, Currency: "USD", Outcome: "succeeded"}
	for range 2 {
		require.Equal(t, "200 succeeded 1500", r.refundCharge(t, ref, " O1 "))
		require.Equal(t, []activity.Entry{entry}, r.activity(t))
		require.NoError(t, r.deps.DB.Exec(`DELETE FROM payment_extra_refunds`).Error)
		require.NoError(t, r.deps.DB.Exec(`DELETE FROM payment_activity`).Error)
	}
	r.pause(t)
	require.Equal(t, "200 succeeded 1500", r.refundCharge(t, ref, "o1"), "a repeat moves no money, so a pause does not hold it")
	require.EqualValues(t, 1999, fake.refunded(ref))
}

func TestTheRefundOfAnExtraChargeCanBeTriedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	fake := r.operations()
	for id, c := range map[string]struct {
		answers  []error
		first    string
		outcomes []string
	}{
		"declined":        {[]error{&provider.Decline{Code: "balance_insufficient"}}, "200 failed", []string{"succeeded", "failed"}},
		"key refused":     {[]error{provider.ErrKeyRefused}, "200 failed", []string{"succeeded", "failed"}},
		"timed out":       {[]error{context.DeadlineExceeded}, "503", []string{"succeeded"}},
		"stored a 500":    {[]error{errNoAnswer, provider.ErrReplayedFailure}, "200 succeeded", []string{"succeeded"}},
		"bank bounces it": {nil, "200 succeeded", []string{"succeeded", "failed"}},
	} {
		ref := r.chargedTwice(t, id)
		held := r.answerRefunds(c.answers...)
		require.Contains(t, r.refundCharge(t, ref, id), c.first, id)
		if c.answers == nil {
			fake.refunds[len(fake.refunds)-1].State = provider.RefundFailed
		}
		require.Equal(t, "200 succeeded 1999", r.refundCharge(t, ref, id), id)
		if id == "timed out" { // the first send arrives late, under the key of the second
			_, _ = (*held)[0]()
		}
		require.EqualValues(t, 1999, fake.refunded(ref), id)
		require.Equal(t, c.outcomes, r.outcomes(t, ref), id)
	}
}

// refundingCharger leaves a charge's order out of Retrieve, as a Charger may.
type refundingCharger struct {
	*oneCallProvider
	provider.Refunder
}

func (f refundingCharger) core() *fakeProvider        { return f.fake }
func (f refundingCharger) KeyLifetime() time.Duration { return day }

func (f refundingCharger) Retrieve(ctx context.Context, id string) (provider.Intent, error) {
	charge, err := f.fake.Retrieve(ctx, id)
	return provider.Intent{ID: charge.ID, State: charge.State}, err
}

func TestOtherAdaptersRefundAnExtraChargeOrSayWhyNot(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOneCall(day))
	ref := r.chargedTwice(t, "o1")
	require.Contains(t, r.refundCharge(t, ref, "o1"), "409 the adapter for this provider cannot refund")

	deps := r.deps
	withOperations(&deps)
	deps.Provider = refundingCharger{r.deps.Provider.(*oneCallProvider), deps.Provider.(provider.Refunder)}
	r = start(t, deps)
	require.Contains(t, r.refundCharge(t, ref, "o2"), "422")
	require.Contains(t, r.refundCharge(t, r.plant("o1", provider.IntentSucceeded, func(i *provider.Intent) { i.Deployment = "staging" }), "o1"), "409")
	require.Equal(t, "200 succeeded 1999", r.refundCharge(t, ref, "o1"))
}

func TestTheRefundOfAnExtraChargeIsNoRefundOfItsOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOperations)
	fake := r.operations()
	second := r.chargedTwice(t, "paid", named)
	byHand := fake.addRefund(provider.Refund{IntentID: r.plant("paid", provider.IntentSucceeded, named), Amount: 1999})
	partly := fake.addRefund(provider.Refund{IntentID: r.plant("paid", provider.IntentSucceeded, named), Amount: 1})
	uneven := fake.addRefund(provider.Refund{Amount: 1, IntentID: r.plant("paid", provider.IntentSucceeded, named, func(i *provider.Intent) {
		i.Received = &provider.Received{Amount: 7, ProviderUnits: true}
	})})
	require.Equal(t, "200 succeeded 1999", r.refundCharge(t, second, "paid"))

	// A failed order can be charged by its own intent, if a person said that it had failed.
	requireOutcome(t, deadletter.Failed, r.Cancel, r.exhaust(t, "failed"))
	r.fake.move("failed", provider.IntentCanceled, provider.IntentSucceeded, "")
	own := r.load(t, "failed").IntentID
	ownByHand := fake.addRefund(provider.Refund{IntentID: own, Amount: 999})
	require.Equal(t, "200 succeeded 1000", r.refundCharge(t, own, "failed"))

	for _, refund := range fake.refunds {
		require.NoError(t, r.takeHint(t.Context(), provider.Hint{About: provider.AboutRefund, IntentID: refund.IntentID, OrderID: refund.OrderID}))
	}
	require.NoError(t, r.takeHint(t.Context(), provider.Hint{About: provider.AboutRefund, IntentID: r.load(t, "paid").IntentID}))
	r.pass(time.Second)
	require.NoError(t, r.scan(t.Context(), r.scanners()[0], 0))
	require.Equal(t, 2, r.sweepOnce(t))

	var listed []provider.Refund
	require.NoError(t, r.Recovery().ListRefunds(t.Context(), time.Time{}, true, func(orderID string, refund provider.Refund) error {
		if orderID != "" {
			listed = append(listed, refund)
		}
		return nil
	}))
	require.Equal(t, []provider.Refund{byHand, partly, uneven}, listed, "a recovery passes these over by their intents")
	var givenBack []string
	require.NoError(t, r.Recovery().ListIntents(t.Context(), time.Time{}, func(page []provider.Intent) error {
		for _, intent := range page {
			if intent.Duplicate {
				givenBack = append(givenBack, intent.ID)
			}
		}
		return nil
	}))
	require.ElementsMatch(t, []string{second, byHand.IntentID, own}, givenBack)
	require.NoError(t, r.Recovery().Restore(t.Context(), []recovery.Repair{{
		Order:     recovery.Order{OrderCreated: event("failed", cardBroken)},
		Outcome:   recovery.Outcome{Status: schemas.StatusFailed, IntentID: own, At: time.Now()},
		Amendment: &recovery.Amendment{Listed: []provider.Refund{ownByHand}},
	}}))
	for _, id := range []string{"paid", "failed"} {
		require.Empty(t, r.load(t, id).refunds, id)
		require.Empty(t, r.events(t, id), id)
	}

	r.command(t, r.load(t, "failed").event(time.Now()), refundOf("rf_1", 1))
	require.Equal(t, http.StatusConflict, r.request(t, http.MethodPost, "/v1/refunds/rf_1/resolve", `{"status":"failed"}`, nil))
	require.Zero(t, r.load(t, "failed").refunded())
}
