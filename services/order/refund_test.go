package order

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/schemas"
)

func (in *instance) refunds(id string) []refund {
	in.t.Helper()
	return decode[struct{ Items []refund }](in.t, in.fetch("/v1/orders/"+id+"/refunds"), http.StatusOK).Items
}

func refundEvent(orderID string, sequence int64, r refund, status schemas.RefundStatus, total int64) schemas.PaymentEvent {
	return schemas.PaymentEvent{
		OrderID: orderID, Sequence: sequence, Type: schemas.EventRefundChanged, AmountCaptured: 1999, AmountRefunded: total,
		RefundID: r.ID, RefundAmount: r.Amount, RefundStatus: status,
	}
}

func TestARefundsIDNeverChanges(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "rf_51e48d91dbef5fefaf450942c73b018e", refundID("order", "key"))
}

func TestOneKeyMakesOneRefund(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	id := in.placePaid("k", sample)
	assert.Empty(t, in.refunds(id))
	assert.Contains(t, refusal(t, in.ask(id, "refunds", "", ""), http.StatusBadRequest), "unique to this refund")

	first := in.ask(id, "refunds", "a", `{"amount":500}`)
	part := decode[refund](t, first, http.StatusAccepted)
	assert.Empty(t, first.Header().Get(replayedHeader))
	again := in.ask(id, "refunds", `"a"`, `{"amount":500}`)
	assert.Equal(t, part, decode[refund](t, again, http.StatusAccepted))
	assert.Equal(t, "true", again.Header().Get(replayedHeader))
	for _, body := range []string{`{"amount":501}`, ""} {
		assert.Contains(t, refusal(t, in.ask(id, "refunds", "a", body), http.StatusUnprocessableEntity), "another amount, 500")
	}

	twin := decode[refund](t, in.ask(id, "refunds", "b", `{"amount":500}`), http.StatusAccepted)
	rest := decode[refund](t, in.ask(id, "refunds", "c", "{}"), http.StatusAccepted)
	assert.Equal(t, rest, decode[refund](t, in.ask(id, "refunds", "c", ""), http.StatusAccepted))
	assert.Equal(t, []refund{part, twin, rest}, in.refunds(id))

	in.apply(refundEvent(id, 1, part, schemas.RefundSucceeded, 500))
	assert.Equal(t, schemas.RefundSucceeded, decode[refund](t, in.ask(id, "refunds", "a", `{"amount":500}`), http.StatusAccepted).Status)
	assert.Equal(t, []string{"refund 500", "refund 500", "refund 500", "refund 999", "refund 999"}, in.commands(id), "only a pending refund is sent again")
}

func TestEveryRefundThatHasNotFailedReservesItsAmount(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	id := in.placePaid("k", sample)
	ours := decode[refund](t, in.ask(id, "refunds", "a", `{"amount":1000}`), http.StatusAccepted)
	in.apply(refundEvent(id, 1, refund{ID: "re_by_hand", Amount: 900}, schemas.RefundSucceeded, 900))
	in.apply(refundEvent(id, 2, ours, schemas.RefundUnknown, 900))
	assert.Contains(t, refusal(t, in.ask(id, "refunds", "b", `{"amount":100}`), http.StatusUnprocessableEntity), "the 99 that is left")

	in.apply(refundEvent(id, 3, ours, schemas.RefundFailed, 900))
	assert.EqualValues(t, 1099, decode[refund](t, in.ask(id, "refunds", "b", ""), http.StatusAccepted).Amount)
	assert.Contains(t, refusal(t, in.ask(id, "refunds", "c", ""), http.StatusUnprocessableEntity), "nothing is left")
}

func TestOfTwoRefundsOf60PercentAtOnceOneIsRefused(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	one, other := p.instance(), p.instance()
	for n := range 20 {
		id := one.placePaid(fmt.Sprint(n), sample)
		assert.ElementsMatch(t, []int{http.StatusAccepted, http.StatusUnprocessableEntity}, together(
			func() *httptest.ResponseRecorder { return one.ask(id, "refunds", "a", `{"amount":1200}`) },
			func() *httptest.ResponseRecorder { return other.ask(id, "refunds", "b", `{"amount":1200}`) },
		))
		assert.Equal(t, []string{"refund 1200"}, one.commands(id))
	}
}

func TestARefundIsRefusedWithItsReason(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()
	assert.Contains(t, refusal(t, in.ask(in.place("pending", sample).ID, "refunds", "k", ""), http.StatusConflict), "status is pending")

	id := in.placePaid("k", sample)
	in.apply(schemas.PaymentEvent{OrderID: id, Sequence: 1, DisputeStatus: "needs_response"})
	assert.Contains(t, refusal(t, in.ask(id, "refunds", "k", ""), http.StatusConflict), "disputed (needs_response)")
	in.apply(schemas.PaymentEvent{OrderID: id, Sequence: 2, DisputeStatus: "won"})

	in.apply(refundEvent(id, 3, refund{ID: "re_by_hand", Amount: 1}, schemas.RefundSucceeded, 1))
	for n := range maxRefunds {
		require.Equal(t, http.StatusAccepted, in.ask(id, "refunds", fmt.Sprint(n), `{"amount":1}`).Code)
	}
	assert.Contains(t, refusal(t, in.ask(id, "refunds", "k", ""), http.StatusConflict), "at most 100 refunds")
	assert.Equal(t, http.StatusAccepted, in.ask(id, "refunds", "0", `{"amount":1}`).Code, "a repeat is no new refund")

	p.deps.Provider = ProviderRules{}
	plain := p.instance()
	assert.Contains(t, refusal(t, plain.ask(in.placePaid("other", sample), "refunds", "k", ""), http.StatusUnprocessableEntity), "cannot refund")
	assert.Contains(t, refusal(t, plain.post("manual", withFields(`"capture_method":"manual"`)), http.StatusUnprocessableEntity), "cannot capture")
}

func TestAFullRefundFreesTheReferenceForGood(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	for _, reversed := range []bool{false, true} {
		invoice := withFields(fmt.Sprintf(`"reference":"INV-%t"`, reversed))
		key := func(name string) string { return fmt.Sprint(name, reversed) }
		id := in.placePaid(key("first"), invoice)
		in.apply(refundEvent(id, 1, refund{ID: "re_1", Amount: 999}, schemas.RefundSucceeded, 999))
		refusal(t, in.post(key("second"), invoice), http.StatusConflict)

		rest := refund{ID: "re_2", Amount: 1000}
		succeeded, returned := refundEvent(id, 2, rest, schemas.RefundSucceeded, 1999), refundEvent(id, 3, rest, schemas.RefundFailed, 999)
		if reversed {
			in.apply(returned)
		}
		in.apply(succeeded)
		second := in.place(key("second"), invoice)
		in.apply(returned)
		assert.EqualValues(t, 999, in.order(id).AmountRefunded)
		assert.Contains(t, refusal(t, in.post(key("third"), invoice), http.StatusConflict), second.ID)
	}
}
