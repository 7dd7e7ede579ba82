package providertest

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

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

// needs skips a rule for which the fixture lacks some fields.
func (c *checker) needs(has bool, fields string) {
	if !has {
		c.t.Skip("this rule needs the fixture's " + fields)
	}
}

// needsTwoCalls skips a rule about Create, Confirm or Cancel for an adapter that has none.
func (c *checker) needsTwoCalls() {
	if c.isCharger() {
		c.t.Skip("a Charger has no Create, Confirm or Cancel")
	}
}

func (c *checker) isCharger() bool {
	_, ok := c.Adapter.(provider.Charger)
	return ok
}

// await returns when done holds or the fixture's Patience ends. The caller then checks what it waited for.
func (c *checker) await(done func() bool) {
	deadline := time.Now().Add(c.Patience)
	for pause := 10 * time.Millisecond; !done() && time.Now().Before(deadline); pause = min(2*pause, time.Second) {
		time.Sleep(pause)
	}
}

// atOnce makes four calls that overlap. The provider may turn any of them away, so only the money counts afterwards.
func atOnce(call func()) {
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(call)
	}
	workers.Wait()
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

// firstCall is the call that makes an intent: Create, or a Charger's Charge.
func (c *checker) firstCall() (name string, call func(context.Context, provider.Order) (provider.Intent, error)) {
	if charger, ok := c.Adapter.(provider.Charger); ok {
		return "Charge", charger.Charge
	}
	return "Create", c.Adapter.Create
}

// start makes an intent. A Charger's is charged already.
func (c *checker) start(order provider.Order) provider.Intent {
	c.t.Helper()
	name, call := c.firstCall()
	intent, err := call(c.ctx, order)
	c.require(err == nil, "%s failed: %v", name, err)
	c.require(intent.ID != "", "%s returned an intent without an ID", name)
	return intent
}

// pay makes every call that charges an order.
func (c *checker) pay(order provider.Order) provider.Intent {
	c.t.Helper()
	intent := c.start(order)
	if c.isCharger() {
		return intent
	}
	return c.confirm(intent.ID, order)
}

func (c *checker) create(order provider.Order) provider.Intent {
	c.t.Helper()
	c.needsTwoCalls()
	return c.start(order)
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

// requireAmounts compares what the fixture's Charges, Refunds or Holds has listed.
func (c *checker) requireAmounts(after, what string, got []int64, want ...int64) {
	c.t.Helper()
	c.require(slices.Equal(got, want), "after %s the order's %s are %v, and should be %v", after, what, got, want)
}

// requireFinalDecline checks the outcome of paying with DeclinedMethod. An adapter reports a decline as an error, or else on the intent.
func (c *checker) requireFinalDecline(intent provider.Intent, err error) {
	c.t.Helper()
	code := intent.DeclineCode
	if decline, ok := errors.AsType[*provider.Decline](err); ok {
		c.require(!decline.Retryable, "the decline of DeclinedMethod is marked Retryable")
		code = decline.Code
	}
	c.require(code != "", "DeclinedMethod gave no decline code, but the state %q and the error %v", intent.State, err)
}

// requireUnknown checks the error of a call that timed out, and so may have moved money.
func (c *checker) requireUnknown(call, mayHave string, err error) {
	c.t.Helper()
	_, declined := errors.AsType[*provider.Decline](err)
	c.require(!declined, "a %s that timed out was reported as %q, although it may have %s", call, err, mayHave)
	for _, known := range []error{
		provider.ErrUnsendableAmount, provider.ErrBusy, provider.ErrRejected, provider.ErrNotFound,
		provider.ErrRateLimited, provider.ErrKeyRefused, provider.ErrReplayedFailure, provider.ErrKeyReused,
	} {
		c.require(!errors.Is(err, known), "a %s that timed out was reported as %q, although the provider gave no answer", call, known)
	}
}
