package providertest

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"example.com/payonce/provider"
)

var (
	authorizerRules = []rule{
		{"only an Authorizer's Create holds funds", onlyAnAuthorizerHolds},
		{"Authorizer: Confirm captures the hold that Create made", confirmCapturesTheHold},
		{"Authorizer: Cancel frees the hold", cancelFreesTheHold},
	}
	chargerRules = []rule{
		{"Charger: a key charges once", keyChargesOnce},
		{"Charger: ListCharges misses none of an order's charges, and describes each", listChargesMissesNone},
		{"Charger: a decline has a code and moves no money", chargeDeclineMovesNoMoney},
		{"Charger: a timeout is an unknown outcome, never a decline", chargeTimeoutIsUnknown},
	}
)

// The pipeline leaves an ordinary adapter's spare intents alone, and makes one even for an order that is failing.
func onlyAnAuthorizerHolds(c *checker) {
	if _, ok := c.Adapter.(provider.Authorizer); ok {
		c.t.Skip("the adapter is an Authorizer")
	}
	c.needs(c.Holds != nil, "Holds")
	order := c.newOrder(c.GoodMethod)
	c.create(order)
	c.require(len(c.Holds(c.t, order.ID)) == 0, "Create holds the customer's funds, so the adapter must be a provider.Authorizer")
}

func (c *checker) hold() (id string, order provider.Order) {
	c.t.Helper()
	optional[provider.Authorizer](c)
	c.needs(c.Holds != nil, "Holds")
	order = c.newOrder(c.GoodMethod)
	id = c.create(order).ID
	c.requireAmounts("Create", "holds", c.Holds(c.t, order.ID), order.Amount)
	return id, order
}

// A Confirm that charges anew leaves the customer short of the amount twice, until the hold expires.
func confirmCapturesTheHold(c *checker) {
	id, order := c.hold()
	c.confirm(id, order)
	c.requireCharges("Confirm", order, 1)
	c.requireAmounts("Confirm", "holds", c.Holds(c.t, order.ID))
}

func cancelFreesTheHold(c *checker) {
	id, order := c.hold()
	c.cancel(id)
	c.requireAmounts("Cancel", "holds", c.Holds(c.t, order.ID))
}

// The pipeline repeats a send that got no answer, for as long as KeyLifetime allows.
func keyChargesOnce(c *checker) {
	charger := optional[provider.Charger](c)
	order := c.newOrder(c.GoodMethod)
	if charger.KeyLifetime() > 0 {
		atOnce(func() { _, _ = charger.Charge(c.ctx, order) })
	}
	intent := c.start(order)
	c.requireCharges("Charge under one key", order, 1)
	c.requireState("Charge", intent, provider.IntentSucceeded)
	c.requireState("Charge and Retrieve", c.retrieve(intent.ID), provider.IntentSucceeded)
}

func (c *checker) listCharges(orderID string) []provider.Intent {
	c.t.Helper()
	charges, err := optional[provider.Charger](c).ListCharges(c.ctx, orderID)
	c.require(err == nil, "ListCharges failed: %v", err)
	return charges
}

// An order whose charge the list misses is charged again. So the list may not lag, and this rule does not wait.
func listChargesMissesNone(c *checker) {
	optional[provider.Charger](c)
	c.start(c.newOrder(c.GoodMethod))
	order := c.newOrder(c.GoodMethod)
	for made := 1; made <= 3; made++ {
		order.Key = rand.Text()
		id := c.start(order).ID
		listed := c.listCharges(order.ID)
		c.require(len(listed) == made, "after %d Charges with new keys, ListCharges returned %d", made, len(listed))
		i := slices.IndexFunc(listed, func(charge provider.Intent) bool { return charge.ID == id })
		c.require(i >= 0, "ListCharges leaves out charge %q", id)
		c.requireState("Charge and ListCharges", listed[i], provider.IntentSucceeded)
		c.requireDescribes(listed[i], order)
	}
}

// A declined charge that is listed as a charge would make its order paid.
func chargeDeclineMovesNoMoney(c *checker) {
	charger := optional[provider.Charger](c)
	order := c.newOrder(c.DeclinedMethod)
	c.requireFinalDecline(charger.Charge(c.ctx, order))
	c.requireCharges("a decline", order, 0)
	for _, listed := range c.listCharges(order.ID) {
		c.requireState("a decline and ListCharges", listed, provider.IntentCanceled)
		c.require(listed.DeclineCode != "", "a declined charge is listed without its DeclineCode")
	}
}

// After a decline the pipeline may send a new key. After a timeout, it looks for the charge in the list.
func chargeTimeoutIsUnknown(c *checker) {
	charger := optional[provider.Charger](c)
	order := c.newOrder(c.UnansweredMethod)
	ctx, cancel := context.WithTimeout(c.ctx, 200*time.Millisecond)
	defer cancel()
	intent, err := charger.Charge(ctx, order)
	c.require(err != nil, "Charge of UnansweredMethod returned the state %q, and should fail when its context ends", intent.State)
	c.requireUnknown("Charge", "charged", err)
	if len(c.Charges(c.t, order.ID)) > 0 {
		c.require(len(c.listCharges(order.ID)) > 0, "ListCharges leaves out a charge whose reply was lost")
	}
}
