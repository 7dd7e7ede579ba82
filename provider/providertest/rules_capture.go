package providertest

import "example.com/payonce/provider"

var capturerRules = []rule{
	{"Capturer: a manual Confirm only authorizes", manualConfirmAuthorizes},
	{"Capturer: an intent is captured at most once, for the amount asked", capturedAtMostOnce},
	{"Capturer: a cancelled hold is never captured", cancelledIsNeverCaptured},
}

func (c *checker) authorize() (id string, order provider.Order) {
	c.t.Helper()
	optional[provider.Capturer](c)
	order = c.newOrder(c.GoodMethod)
	order.CaptureMethod = provider.CaptureManual
	intent := c.confirm(c.create(order).ID, order)
	c.requireCharges("a manual Confirm", order, 0)
	c.requireState("a manual Confirm", intent, provider.IntentAuthorized)
	return intent.ID, order
}

func (c *checker) capture(intentID string, amount int64) provider.Intent {
	c.t.Helper()
	intent, err := optional[provider.Capturer](c).Capture(c.ctx, intentID, amount, c.Currency)
	return c.answer("Capture", intentID, intent, err)
}

// The pipeline repeats a Confirm whose reply was lost.
func manualConfirmAuthorizes(c *checker) {
	id, order := c.authorize()
	c.requireState("a second Confirm", c.confirm(id, order), provider.IntentAuthorized)
	c.requireState("Retrieve", c.retrieve(id), provider.IntentAuthorized)
	c.requireCharges("a second Confirm", order, 0)

	intent := c.capture(id, order.Amount)
	c.requireState("Capture", intent, provider.IntentSucceeded)
	c.requireCharges("Capture", order, 1)
	c.require(intent.Received == nil, "an intent that was captured in full has Received set to %v", intent.Received)
}

// The order's amount_captured is what the intent says that it has received.
func capturedAtMostOnce(c *checker) {
	const part = 500
	capturer := optional[provider.Capturer](c)
	id, order := c.authorize()
	atOnce(func() { _, _ = capturer.Capture(c.ctx, id, part, c.Currency) })
	answers := map[string]provider.Intent{"Capture": c.capture(id, part), "a late Cancel": c.cancel(id), "Retrieve": c.retrieve(id)}

	c.requireAmounts("five Captures", "charges", c.Charges(c.t, order.ID), part)
	for call, intent := range answers {
		c.requireState(call, intent, provider.IntentSucceeded)
		c.require(intent.Received != nil && *intent.Received == provider.Received{Amount: part},
			"after a Capture of %d, %s returned the intent with Received %v", part, call, intent.Received)
	}
}

// A shop can send a capture and a cancel at once, and the intent decides.
func cancelledIsNeverCaptured(c *checker) {
	id, order := c.authorize()
	c.requireState("Cancel", c.cancel(id), provider.IntentCanceled)
	intent := c.capture(id, order.Amount)
	c.requireCharges("Cancel and Capture", order, 0)
	c.requireState("Cancel and Capture", intent, provider.IntentCanceled)
}
