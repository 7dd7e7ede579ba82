package rig

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/internal/testenv"
)

// Order is an order as its sender knows it.
type Order struct {
	check.Content
	ID string // set once it is accepted or written to Kafka

	foreign bool // it went straight to Kafka, so the order API does not know it
}

var orderCount atomic.Int64

// NewOrder has a customer and an amount that no other order has. The amount lets a test
// set a trap at the provider before the order has an id.
func NewOrder(paymentMethod string) *Order {
	n := orderCount.Add(1)
	return &Order{Content: check.Content{
		CustomerID: fmt.Sprint("customer-", n), Amount: 1_000_000 + n, Currency: "USD", PaymentMethod: paymentMethod,
	}}
}

// Post sends the order to the API at url, always under the same Idempotency-Key.
func (o *Order) Post(url string, headers ...string) (Answer, error) {
	body, err := json.Marshal(o.Content)
	if err != nil {
		return Answer{}, err
	}
	return Try(http.MethodPost, url+"/v1/orders", string(body), append(headers, "Idempotency-Key: key-of-"+o.CustomerID)...)
}

// Place has a new order accepted.
func (p *Pipeline) Place(paymentMethod string) *Order {
	p.t.Helper()
	return p.Submit(NewOrder(paymentMethod))
}

// PlaceMany has n new orders accepted, with the payment methods in turn.
func (p *Pipeline) PlaceMany(n int, paymentMethods ...string) (orders []*Order) {
	p.t.Helper()
	for i := range n {
		orders = append(orders, p.Place(paymentMethods[i%len(paymentMethods)]))
	}
	return orders
}

// Submit has the order accepted.
func (p *Pipeline) Submit(o *Order) *Order {
	p.t.Helper()
	answer, err := o.Post(p.Order.URL())
	require.NoError(p.t, err)
	require.Equal(p.t, http.StatusAccepted, answer.Status, answer.Body)
	o.ID = Decode[check.Order](p.t, answer).ID
	return o
}

// Status is what the order API says: pending, paid or failed.
func (p *Pipeline) Status(o *Order) string {
	p.t.Helper()
	return Get[check.Order](p.t, p.Order.URL()+"/v1/orders/"+o.ID).Status
}

// Letter is a dead letter as the API lists it.
type Letter struct {
	check.Letter
	Attempts  int   `json:"attempts"`
	Replays   int   `json:"replays"`
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
}

// Letters lists the dead letters that match a query, such as "state=all".
func (p *Pipeline) Letters(query string) []Letter {
	p.t.Helper()
	return List[Letter](p.t, p.Retry.URL()+"/v1/dead-letters?limit=1000&"+query)
}

// AwaitLetter returns the order's open dead letter.
func (p *Pipeline) AwaitLetter(o *Order) Letter {
	p.t.Helper()
	var letters []Letter
	testenv.Eventually(p.t, "a dead letter for "+o.ID, func() bool {
		letters = slices.DeleteFunc(p.Letters("order_id="+o.ID), func(l Letter) bool { return l.OrderID != o.ID })
		return len(letters) > 0
	})
	require.Len(p.t, letters, 1, "open dead letters of one order")
	return letters[0]
}

// Replay sends a dead letter round again.
func (p *Pipeline) Replay(l Letter) {
	p.t.Helper()
	p.act(l, "replay")
}

// Discard cancels a dead letter's payment and closes it.
func (p *Pipeline) Discard(l Letter) {
	p.t.Helper()
	p.act(l, "discard")
}

func (p *Pipeline) act(l Letter, action string) {
	p.t.Helper()
	answer := Call(p.t, http.MethodPost, p.Retry.URL()+"/v1/dead-letters/"+l.ID+"/"+action, "")
	require.Equal(p.t, http.StatusOK, answer.Status, answer.Body)
}
