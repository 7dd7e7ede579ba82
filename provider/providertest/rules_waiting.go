package providertest

import (
	"cmp"

	"example.com/payonce/provider"
)

var waitingRules = []rule{
	{"waiting: an intent waits for its customer, and is then charged", authenticationPasses},
	{"waiting: a failed authentication leaves a decline code", authenticationFails},
	{"waiting: an intent cancelled while it waits for its customer is never charged", authenticationComesTooLate},
	{"waiting: a debit is processing, and is then charged once", debitPasses},
	{"waiting: a failed debit leaves a decline code", debitFails},
}

// challenge makes an intent that waits for its customer. It returns it as Retrieve does, since the pipeline stores no ActionURL.
func (c *checker) challenge() (provider.Intent, provider.Order) {
	c.t.Helper()
	c.needs(c.AuthenticationMethod != "" && c.Authenticate != nil, "AuthenticationMethod and Authenticate")
	order := c.newOrder(c.AuthenticationMethod)
	order.ReturnURL = "https://shop.example/paid?order=1&step=2"
	confirmed := c.confirm(c.create(order).ID, order)
	c.requireState("Confirm", confirmed, provider.IntentRequiresAction)
	intent := c.retrieve(confirmed.ID)
	c.requireState("Confirm and Retrieve", intent, provider.IntentRequiresAction)
	c.require(intent.ActionURL != "", "Retrieve of an intent that requires action gave no ActionURL")
	c.require(confirmed.DeclineCode == "" && intent.DeclineCode == "", "an intent that requires action has a DeclineCode")
	c.requireCharges("Confirm", order, 0)
	return intent, order
}

// outcome waits for an intent to stop waiting.
func (c *checker) outcome(intentID string) (intent provider.Intent) {
	c.t.Helper()
	c.await(func() bool {
		intent = c.retrieve(intentID)
		return intent.State != provider.IntentRequiresAction && intent.State != provider.IntentProcessing
	})
	return intent
}

// requireFailed checks for the code, without which the pipeline could confirm the intent again.
func (c *checker) requireFailed(after string, intent provider.Intent, order provider.Order) {
	c.t.Helper()
	c.require(intent.State == provider.IntentOpen || intent.State == provider.IntentCanceled,
		"after %s the intent is %q, and should be open or canceled", after, intent.State)
	c.require(intent.DeclineCode != "", "after %s the intent has no DeclineCode", after)
	c.requireCharges(after, order, 0)
}

func authenticationPasses(c *checker) {
	intent, order := c.challenge()
	c.Authenticate(c.t, intent.ActionURL, true)
	c.requireState("the authentication", c.outcome(intent.ID), provider.IntentSucceeded)
	c.requireCharges("the authentication", order, 1)
}

func authenticationFails(c *checker) {
	intent, order := c.challenge()
	c.Authenticate(c.t, intent.ActionURL, false)
	c.requireFailed("a failed authentication", c.outcome(intent.ID), order)
}

// The pipeline ends a wait with Cancel, while the customer may still have the page open.
func authenticationComesTooLate(c *checker) {
	intent, order := c.challenge()
	c.requireState("Cancel", c.cancel(intent.ID), provider.IntentCanceled)
	c.Authenticate(c.t, intent.ActionURL, true)
	c.requireCharges("Cancel and the authentication", order, 0)
	c.requireState("Cancel and the authentication", c.retrieve(intent.ID), provider.IntentCanceled)
}

func (c *checker) debitOrder(method string) provider.Order {
	order := c.newOrder(method)
	order.Terms, order.Currency = c.DebitTerms, cmp.Or(c.DebitCurrency, c.Currency)
	return order
}

// A debit that is called succeeded too early makes an order paid that may yet fail.
func debitPasses(c *checker) {
	c.needs(c.DebitMethod != "", "DebitMethod")
	order := c.debitOrder(c.DebitMethod)
	intent := c.pay(order)
	c.requireState("paying", intent, provider.IntentProcessing)
	if !c.isCharger() {
		c.confirm(intent.ID, order) // as after a lost reply
	}
	c.requireState("the debit's wait", c.outcome(intent.ID), provider.IntentSucceeded)
	c.requireCharges("the debit's wait", order, 1)
}

func debitFails(c *checker) {
	c.needs(c.FailingDebitMethod != "", "FailingDebitMethod")
	order := c.debitOrder(c.FailingDebitMethod)
	c.requireFailed("a failed debit", c.outcome(c.pay(order).ID), order)
}
