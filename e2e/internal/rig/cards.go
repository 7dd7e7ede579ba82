package rig

import (
	"encoding/json"
	"maps"
	"net/http"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/schemas"
)

// Intent is a PaymentIntent as the provider shows it.
type Intent struct {
	Status, Customer string
	Metadata         map[string]string
}

// stripe calls one of Stripe's routes at the mock, past the proxy.
func (p *Pipeline) stripe(method, path, form string) Answer {
	p.t.Helper()
	answer := Call(p.t, method, p.Provider.mock+path, form, "Authorization: Bearer sk_test_e2e", "Content-Type: application/x-www-form-urlencoded")
	require.Equal(p.t, http.StatusOK, answer.Status, answer.Body)
	return answer
}

// NewCard makes a payment method with a token's fate. It is saved to no customer, so it can be tried once.
func (p *Pipeline) NewCard(fate string) string {
	p.t.Helper()
	return Decode[struct{ ID string }](p.t, p.stripe(http.MethodPost, "/v1/payment_methods", "type=card&card[token]="+fate)).ID
}

// SaveCard saves a card to a new customer, and returns that customer.
func (p *Pipeline) SaveCard(card string) string {
	p.t.Helper()
	customer := Decode[struct{ ID string }](p.t, p.stripe(http.MethodPost, "/v1/customers", "")).ID
	p.stripe(http.MethodPost, "/v1/payment_methods/"+card+"/attach", "customer="+customer)
	return customer
}

// Intent reads an intent at the provider.
func (p *Pipeline) Intent(id string) Intent {
	p.t.Helper()
	return Decode[Intent](p.t, p.stripe(http.MethodGet, "/v1/payment_intents/"+id, ""))
}

// SubmitWith is Submit for an order with optional fields.
func (p *Pipeline) SubmitWith(o *Order, optional map[string]any) *Order {
	p.t.Helper()
	fields := map[string]any{"customer_id": o.CustomerID, "amount": o.Amount, "currency": o.Currency, "payment_method": o.PaymentMethod}
	maps.Copy(fields, optional)
	body, err := json.Marshal(fields)
	require.NoError(p.t, err)
	answer := Call(p.t, http.MethodPost, p.Order.URL()+"/v1/orders", string(body), "Idempotency-Key: key-of-"+o.CustomerID)
	require.Equal(p.t, http.StatusAccepted, answer.Status, answer.Body)
	o.ID = Decode[check.Order](p.t, answer).ID
	return o
}

// ResultOf waits for the order's result on the topic.
func (p *Pipeline) ResultOf(o *Order) schemas.PaymentCompleted {
	p.t.Helper()
	return decodeAll[schemas.PaymentCompleted](p, Payments, []Record{p.AwaitRecord(o, Payments)})[0]
}

// AnswerEvery answers each of the order's calls of a kind in the provider's place, until the pipeline ends.
func (p *Pipeline) AnswerEvery(op Op, o *Order, answer Answer) {
	trap := p.Trap(op, o)
	go func() {
		for {
			select {
			case r := <-trap.caught:
				trap = p.Trap(op, o) // before the reply, which leads to the next call
				r.Reply(answer)
			case <-p.Provider.closing:
				return
			}
		}
	}()
}
