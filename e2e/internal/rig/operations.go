package rig

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

// Terms are an order's optional fields, as the API names them.
type Terms = map[string]any

// PlaceWith has a new order with terms accepted.
func (p *Pipeline) PlaceWith(paymentMethod string, terms ...Terms) *Order {
	p.t.Helper()
	all := Terms{}
	for _, some := range terms {
		maps.Copy(all, some)
	}
	return p.SubmitWith(NewOrder(paymentMethod), all)
}

// The terms that make a payment wait.
var (
	Manual          = Terms{"capture_method": "manual"}
	CustomerPresent = Terms{"return_url": "https://shop.example/return"}
	Debit           = Terms{"payment_method_type": "sepa_debit", "mandate": "mandate_e2e"}
)

// OrderState is what the order API says of an order's payment.
type OrderState struct {
	Status         string `json:"status"`
	Phase          string `json:"phase"`
	FailureCode    string `json:"failure_code"`
	ProviderRef    string `json:"provider_ref"`
	AmountCaptured int64  `json:"amount_captured"`
	AmountRefunded int64  `json:"amount_refunded"`
	DisputeStatus  string `json:"dispute_status"`
}

func (p *Pipeline) orderURL(o *Order) string { return p.Order.URL() + "/v1/orders/" + o.ID }

// State reads the order.
func (p *Pipeline) State(o *Order) OrderState {
	p.t.Helper()
	return Get[OrderState](p.t, p.orderURL(o))
}

// AwaitState returns the first state of the order that is as wanted.
func (p *Pipeline) AwaitState(o *Order, what string, wanted func(OrderState) bool) (state OrderState) {
	p.t.Helper()
	testenv.Eventually(p.t, o.ID+" "+what, func() bool {
		state = p.State(o)
		return wanted(state)
	})
	return state
}

// AwaitPhase waits until the order is in a phase. It fails at once if the order ends instead.
func (p *Pipeline) AwaitPhase(o *Order, phase string) {
	p.t.Helper()
	state := p.AwaitState(o, fmt.Sprintf("to be in the phase %q", phase), func(s OrderState) bool { return s.Phase == phase || s.Status != "pending" })
	require.Equal(p.t, phase, state.Phase, "%+v", state)
}

// AskToCancel returns the API's answer, whatever it is. So do AskToCapture and AskToRefund.
func (p *Pipeline) AskToCancel(o *Order) Answer {
	p.t.Helper()
	return Call(p.t, http.MethodPost, p.orderURL(o)+"/cancel", "")
}

// AskToCapture takes 0 for the whole amount.
func (p *Pipeline) AskToCapture(o *Order, amount int64) Answer {
	p.t.Helper()
	return Call(p.t, http.MethodPost, p.orderURL(o)+"/capture", amountBody(amount))
}

// AskToRefund takes 0 for all that is left.
func (p *Pipeline) AskToRefund(o *Order, key string, amount int64) Answer {
	p.t.Helper()
	return Call(p.t, http.MethodPost, p.orderURL(o)+"/refunds", amountBody(amount), "Idempotency-Key: "+key)
}

func amountBody(amount int64) string {
	if amount == 0 {
		return ""
	}
	return fmt.Sprintf(`{"amount":%d}`, amount)
}

// Cancel has a cancel accepted.
func (p *Pipeline) Cancel(o *Order) {
	p.t.Helper()
	p.accepted(p.AskToCancel(o))
}

// Capture has a capture accepted.
func (p *Pipeline) Capture(o *Order, amount int64) {
	p.t.Helper()
	p.accepted(p.AskToCapture(o, amount))
}

// Refund has a refund accepted.
func (p *Pipeline) Refund(o *Order, key string, amount int64) RefundState {
	p.t.Helper()
	return Decode[RefundState](p.t, p.accepted(p.AskToRefund(o, key, amount)))
}

func (p *Pipeline) accepted(answer Answer) Answer {
	p.t.Helper()
	require.Equal(p.t, http.StatusAccepted, answer.Status, answer.Body)
	return answer
}

// RefundState is what the order API says of a refund.
type RefundState struct {
	ID          string `json:"id"`
	Amount      int64  `json:"amount"`
	Status      string `json:"status"`
	FailureCode string `json:"failure_code"`
	ProviderRef string `json:"provider_ref"`
}

// Refunds lists the order's refunds.
func (p *Pipeline) Refunds(o *Order) []RefundState {
	p.t.Helper()
	return Get[struct{ Items []RefundState }](p.t, p.orderURL(o)+"/refunds").Items
}

// AwaitRefund waits until the order has a refund with that id and status.
func (p *Pipeline) AwaitRefund(o *Order, id, status string) (refund RefundState) {
	p.t.Helper()
	testenv.Eventually(p.t, "refund "+id+" to be "+status, func() bool {
		return slices.ContainsFunc(p.Refunds(o), func(r RefundState) bool {
			refund = r
			return r.ID == id && r.Status == status
		})
	})
	return refund
}

// Refunded is the amount of each refund of the order that has moved money at the provider, oldest first.
func (p *Pipeline) Refunded(o *Order) (amounts []int64) {
	p.t.Helper()
	for _, refund := range Get[[]check.Charge](p.t, p.Provider.mock+"/mock/refunds") {
		if refund.OrderID == o.ID {
			amounts = append(amounts, refund.Amount)
		}
	}
	return amounts
}

// Dashboard posts a form to one of Stripe's routes, as a person at the provider would, and returns the id in the answer.
func (p *Pipeline) Dashboard(path, form string) string {
	p.t.Helper()
	return Decode[struct{ ID string }](p.t, p.stripe(http.MethodPost, path, form)).ID
}

// RefundByHand refunds a paid order in the provider's Dashboard, and returns the provider's id for that refund.
func (p *Pipeline) RefundByHand(o *Order, amount int64) string {
	p.t.Helper()
	return p.Dashboard("/v1/refunds", fmt.Sprintf("payment_intent=%s&amount=%d", p.ResultOf(o).ProviderRef, amount))
}

// DisputeOf is the provider's id for the dispute of a paid order.
func (p *Pipeline) DisputeOf(o *Order) string {
	p.t.Helper()
	answer := p.stripe(http.MethodGet, "/v1/disputes?payment_intent="+p.ResultOf(o).ProviderRef, "")
	disputes := Decode[struct{ Data []struct{ ID string } }](p.t, answer).Data
	require.Len(p.t, disputes, 1)
	return disputes[0].ID
}

// NextAction waits until the order needs its customer, and returns the page to send them to.
func (p *Pipeline) NextAction(o *Order) string {
	p.t.Helper()
	p.AwaitPhase(o, "requires_action")
	return Get[struct{ URL string }](p.t, p.Payment.URL()+"/v1/payments/"+o.ID+"/next-action").URL
}

// Authenticate presses "pass" or "fail" on that page, and reports whether it was in time. It does not follow the redirect to the shop.
func (p *Pipeline) Authenticate(page, outcome string) bool {
	p.t.Helper()
	request, err := http.NewRequest(http.MethodPost, page, strings.NewReader("outcome="+outcome))
	require.NoError(p.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := client.Transport.RoundTrip(request)
	require.NoError(p.t, err)
	defer response.Body.Close()
	require.Contains(p.t, []int{http.StatusSeeOther, http.StatusConflict}, response.StatusCode)
	return response.StatusCode == http.StatusSeeOther
}

// EventsOf is the order's records on payment-events.
func (p *Pipeline) EventsOf(o *Order) []schemas.PaymentEvent {
	p.t.Helper()
	return decodeAll[schemas.PaymentEvent](p, Events, p.RecordsOf(o, Events))
}
