package providertest

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"example.com/payonce/provider"
)

var refunderRules = []rule{
	{"Refunder: a key refunds once, and a new key refunds again", keyRefundsOnce},
	{"Refunder: a refund of more than is left is declined", excessRefundIsDeclined},
	{"Refunder: a timeout is an unknown outcome, never a decline", refundTimeoutIsUnknown},
	{"Refunder: ListRefunds misses no refund, and describes each", listRefundsMissesNone},
}

// refundable charges a new order, and returns a maker of requests to refund it.
func (c *checker) refundable() (newRequest func(amount int64) provider.RefundRequest) {
	c.t.Helper()
	order := c.newOrder(c.GoodMethod)
	intent := c.pay(order)
	c.requireState("paying", intent, provider.IntentSucceeded)
	return func(amount int64) provider.RefundRequest {
		return provider.RefundRequest{
			ID: "rf_" + rand.Text(), OrderID: order.ID, Deployment: order.Deployment,
			IntentID: intent.ID, Amount: amount, Currency: order.Currency, Key: rand.Text(),
		}
	}
}

func (c *checker) refund(request provider.RefundRequest) provider.Refund {
	c.t.Helper()
	refund, err := optional[provider.Refunder](c).Refund(c.ctx, request)
	c.require(err == nil, "Refund failed: %v", err)
	c.requireDescribesRefund(refund, request)
	return refund
}

// requireDescribesRefund checks the fields by which the pipeline knows a refund for its own, and does not send it again.
func (c *checker) requireDescribesRefund(refund provider.Refund, request provider.RefundRequest) {
	c.t.Helper()
	c.require(refund.ID != "" && !refund.CreatedAt.IsZero(), "a refund has no ID, or no CreatedAt")
	c.require(refund.State == provider.RefundSucceeded || refund.State == provider.RefundPending, "a refund has the State %q", refund.State)
	want := refund
	want.IntentID, want.RequestID, want.OrderID, want.Deployment = request.IntentID, request.ID, request.OrderID, request.Deployment
	want.Amount, want.Currency = request.Amount, request.Currency
	c.require(refund == want, "a refund is %+v, and should be %+v", refund, want)
}

// requireRefunds waits, since a pending refund may not have moved its money yet.
func (c *checker) requireRefunds(after, orderID string, want ...int64) {
	c.t.Helper()
	c.await(func() bool { return len(c.Refunds(c.t, orderID)) >= len(want) })
	c.requireAmounts(after, "refunds", c.Refunds(c.t, orderID), want...)
}

// The pipeline repeats a send that got no answer, for as long as KeyLifetime allows.
func keyRefundsOnce(c *checker) {
	refunder := optional[provider.Refunder](c)
	c.needs(c.Refunds != nil, "Refunds")
	newRequest := c.refundable()
	request := newRequest(300)
	if refunder.KeyLifetime() > 0 {
		atOnce(func() { _, _ = refunder.Refund(c.ctx, request) })
	}
	c.refund(request)
	c.requireRefunds("Refund under one key", request.OrderID, 300)
	c.refund(newRequest(300))
	c.requireRefunds("Refund under a second key", request.OrderID, 300, 300)
}

// After any error but a decline, the refund would keep its reservation and wait for a person.
func excessRefundIsDeclined(c *checker) {
	refunder := optional[provider.Refunder](c)
	c.needs(c.Refunds != nil, "Refunds")
	newRequest := c.refundable()
	orderID := c.refund(newRequest(1200)).OrderID
	refund, err := refunder.Refund(c.ctx, newRequest(1200))
	c.requireRefunds("two Refunds of 60%", orderID, 1200)
	code := refund.FailureCode
	if decline, ok := errors.AsType[*provider.Decline](err); ok {
		code = decline.Code
	}
	c.require(code != "", "the second Refund of 60%% gave no decline code, but the state %q and the error %v", refund.State, err)
}

// A refund that is taken for refused frees its amount, and the shop refunds again.
func refundTimeoutIsUnknown(c *checker) {
	refunder := optional[provider.Refunder](c)
	request := c.refundable()(300)
	ended, cancel := context.WithTimeout(c.ctx, 0)
	defer cancel()
	_, err := refunder.Refund(ended, request)
	c.requireUnknown("Refund", "refunded", err)
}

// A refund that the list misses is sent again. So the list may not lag, and this rule does not wait.
func listRefundsMissesNone(c *checker) {
	refunder := optional[provider.Refunder](c)
	since, newRequest := time.Now().Add(-clockSkew), c.refundable()
	other := c.refund(c.refundable()(10))
	requests := map[string]provider.RefundRequest{}
	for range sampleSize {
		request := newRequest(10)
		requests[c.refund(request).ID] = request
	}

	ofIntent := query(c, refunder.ListRefunds, provider.Query{IntentID: newRequest(0).IntentID})
	ofAccount := query(c, refunder.ListRefunds, provider.Query{Since: since})
	for whose, listed := range map[string][]provider.Refund{"intent": ofIntent, "account": ofAccount} {
		for id, request := range requests {
			i := slices.IndexFunc(listed, func(r provider.Refund) bool { return r.ID == id })
			c.require(i >= 0, "refund %q is on no page of the %s's refunds", id, whose)
			c.requireDescribesRefund(listed[i], request)
		}
	}
	c.require(!slices.ContainsFunc(ofIntent, func(r provider.Refund) bool { return r.ID == other.ID }), "one intent's list has another's refund")
	later := query(c, refunder.ListRefunds, provider.Query{Since: time.Now().Add(time.Hour)})
	c.require(len(later) == 0, "ListRefunds since an hour from now returned %d refunds", len(later))
}
