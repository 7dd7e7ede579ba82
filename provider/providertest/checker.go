package providertest

import (
	"context"
	"crypto/rand"
	"testing"

	"example.com/payonce/provider"
)

// A checker holds the steps that the rules share. A step that fails ends the rule's test.
type checker struct {
	Fixture
	t    testing.TB
	ctx  context.Context
	rule string
}

func (c *checker) require(holds bool, format string, args ...any) {
	c.t.Helper()
	if !holds {
		c.t.Fatalf("the adapter breaks the rule %q: "+format, append([]any{c.rule}, args...)...)
	}
}

// optional returns the adapter as one of the optional interfaces, or skips the rule.
func optional[T any](c *checker) T {
	adapter, ok := c.Adapter.(T)
	if !ok {
		c.t.Skip("the adapter does not have this optional interface")
	}
	return adapter
}

func (c *checker) newOrder(method string) provider.Order {
	order := provider.Order{
		ID: "order-" + rand.Text(), CustomerID: "customer", Amount: 2000, Currency: c.Currency, PaymentMethod: method,
		Deployment: "providertest", Key: rand.Text(), ProviderCustomer: c.ProviderCustomer,
	}
	if c.KeepsShopFields {
		order.Reference, order.Metadata = "invoice of "+order.ID, map[string]string{"plan": "gold", "note & more": "50% = ½"}
	}
	return order
}

// forConfirm is the order without the fields that only Create is given.
func forConfirm(order provider.Order) provider.Order {
	order.Deployment, order.Key = "", ""
	return order
}

func (c *checker) create(order provider.Order) provider.Intent {
	c.t.Helper()
	intent, err := c.Adapter.Create(c.ctx, order)
	c.require(err == nil, "Create failed: %v", err)
	c.require(intent.ID != "", "Create returned an intent without an ID")
	return intent
}

func (c *checker) confirm(intentID string, order provider.Order) provider.Intent {
	c.t.Helper()
	intent, err := c.Adapter.Confirm(c.ctx, intentID, forConfirm(order))
	return c.answer("Confirm", intentID, intent, err)
}

func (c *checker) cancel(intentID string) provider.Intent {
	c.t.Helper()
	intent, err := c.Adapter.Cancel(c.ctx, intentID)
	return c.answer("Cancel", intentID, intent, err)
}

func (c *checker) retrieve(intentID string) provider.Intent {
	c.t.Helper()
	intent, err := c.Adapter.Retrieve(c.ctx, intentID)
	return c.answer("Retrieve", intentID, intent, err)
}

// answer requires that a call about an intent returned that intent.
func (c *checker) answer(call, intentID string, intent provider.Intent, err error) provider.Intent {
	c.t.Helper()
	c.require(err == nil, "%s failed, where it should return the intent as it is: %v", call, err)
	c.require(intent.ID == intentID, "%s of intent %q returned intent %q", call, intentID, intent.ID)
	return intent
}

func (c *checker) requireState(after string, intent provider.Intent, want provider.IntentState) {
	c.t.Helper()
	c.require(intent.State == want, "after %s the intent is %q, and should be %q", after, intent.State, want)
}

func (c *checker) requireCharges(after string, order provider.Order, want int) {
	c.t.Helper()
	amounts := c.Charges(c.t, order.ID)
	c.require(len(amounts) == want, "after %s the order's count of charges is %d, not %d", after, len(amounts), want)
	for _, amount := range amounts {
		c.require(amount == order.Amount, "the provider charged %d for an order of %d", amount, order.Amount)
	}
}
