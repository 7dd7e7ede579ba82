package rig

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/schemas"
)

// Bill sends an order with a reference, and sets its id if it is accepted.
func (p *Pipeline) Bill(o *Order, reference string) (Answer, error) {
	body, err := json.Marshal(struct {
		check.Content
		Reference string            `json:"reference"`
		Metadata  map[string]string `json:"metadata"`
	}{o.Content, reference, map[string]string{"billed to": o.CustomerID}})
	if err != nil {
		return Answer{}, err
	}
	answer, err := Try(http.MethodPost, p.Order.URL()+"/v1/orders", string(body), "Idempotency-Key: key-of-"+o.CustomerID)
	if answer.Status == http.StatusAccepted {
		o.ID = Decode[check.Order](p.t, answer).ID
	}
	return answer, err
}

// PlaceInvoice has a new order with a reference accepted.
func (p *Pipeline) PlaceInvoice(paymentMethod, reference string) *Order {
	p.t.Helper()
	o := NewOrder(paymentMethod)
	answer, err := p.Bill(o, reference)
	require.NoError(p.t, err)
	require.Equal(p.t, http.StatusAccepted, answer.Status, answer.Body)
	return o
}

// WriteInvoice has another producer write a new order with a reference.
func (p *Pipeline) WriteInvoice(paymentMethod, reference string) *Order {
	p.t.Helper()
	o := Foreign(paymentMethod)
	value, err := codecOf[schemas.OrderCreated](p, Orders).Encode(schemas.OrderCreated{
		OrderID: o.ID, CustomerID: o.CustomerID, Amount: o.Amount, Currency: o.Currency, PaymentMethod: o.PaymentMethod,
		CreatedAt: time.Now(), Reference: reference,
	})
	require.NoError(p.t, err)
	p.Produce(&kgo.Record{Topic: p.Kafka.Name(Orders), Key: []byte(o.ID), Value: value})
	return o
}

// FailureCode is that of the order's result, on the topic.
func (p *Pipeline) FailureCode(o *Order) string {
	p.t.Helper()
	return decodeAll[schemas.PaymentCompleted](p, Payments, []Record{p.AwaitRecord(o, Payments)})[0].FailureCode
}
