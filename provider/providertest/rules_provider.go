package providertest

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"example.com/payonce/provider"
)

var providerRules = []rule{
	{"Create moves no money", createMovesNoMoney},
	{"Create returns the same intent for the same key", sameKeySameIntent},
	{"an intent is charged at most once", chargedAtMostOnce},
	{"a cancelled intent is never charged", cancelledIsNeverCharged},
	{"a late Cancel returns the charged intent", lateCancel},
	{"of a Confirm and a Cancel at once, only one wins", confirmRacesCancel},
	{"a decline has a code and moves no money", declineMovesNoMoney},
	{"a timeout is an unknown outcome, never a decline", timeoutIsUnknown},
	{"an unknown intent is ErrNotFound", unknownIntent},
	{"Probe passes while the provider is there", probePasses},
}

// The pipeline repeats a Create whose reply was lost, and may leave the first intent unused.
func createMovesNoMoney(c *checker) {
	order := c.newOrder(c.GoodMethod)
	intent := c.create(order)
	charges := len(c.Charges(c.t, order.ID))
	c.require(charges == 0, "after Create the order's count of charges is %d, not 0. "+
		"If the provider can only charge in one call, write a provider.Charger: see docs/guides/one-call-provider.md", charges)
	c.requireState("Create", intent, provider.IntentOpen)
	c.requireState("Create and Retrieve", c.retrieve(intent.ID), provider.IntentOpen)
}

// The key leads a ledger that was restored from a backup to the intent that it has lost.
func sameKeySameIntent(c *checker) {
	if c.NoIdempotencyKeys {
		c.t.Skip("the provider takes no idempotency keys")
	}
	order := c.newOrder(c.GoodMethod)
	first := c.create(order)
	c.confirm(first.ID, order)
	again := c.create(order)
	c.require(again.ID == first.ID, "one key gave the intents %q and %q", first.ID, again.ID)
	c.requireState("Confirm and a repeated Create", again, provider.IntentSucceeded)

	order.Key = rand.Text()
	c.require(c.create(order).ID != first.ID, "a new key gave the old intent")
}

// Two workers can hold one order, as when a frozen one wakes up after a rebalance.
func chargedAtMostOnce(c *checker) {
	order := c.newOrder(c.GoodMethod)
	id := c.create(order).ID
	atOnce(func() { _, _ = c.Adapter.Confirm(c.ctx, id, forConfirm(order)) })

	intent := c.confirm(id, order)
	c.requireCharges("five Confirms", order, 1)
	c.requireState("Confirm", intent, provider.IntentSucceeded)
	c.requireState("Confirm and Retrieve", c.retrieve(id), provider.IntentSucceeded)
}

// The pipeline reports an order as failed once its intent is cancelled. A Confirm can still be on its way then.
func cancelledIsNeverCharged(c *checker) {
	order := c.newOrder(c.GoodMethod)
	id := c.create(order).ID
	c.requireState("Cancel", c.cancel(id), provider.IntentCanceled)
	c.requireState("a second Cancel", c.cancel(id), provider.IntentCanceled)

	intent, err := c.Adapter.Confirm(c.ctx, id, forConfirm(order))
	c.requireCharges("Cancel and Confirm", order, 0)
	c.requireState("Cancel and Confirm", c.answer("Confirm", id, intent, err), provider.IntentCanceled)
	c.requireState("Cancel, Confirm and Retrieve", c.retrieve(id), provider.IntentCanceled)
}

// This is how the pipeline learns that an order which it was about to fail is paid.
func lateCancel(c *checker) {
	order := c.newOrder(c.GoodMethod)
	id := c.create(order).ID
	c.requireState("Confirm", c.confirm(id, order), provider.IntentSucceeded)
	c.requireState("Confirm and Cancel", c.cancel(id), provider.IntentSucceeded)
	c.requireCharges("Confirm and Cancel", order, 1)
}

// An operator can discard an order while a worker is charging it.
func confirmRacesCancel(c *checker) {
	for range 5 {
		order := c.newOrder(c.GoodMethod)
		id := c.create(order).ID
		var confirmed, cancelled provider.Intent
		var calls sync.WaitGroup
		// Either call may be turned away. It then reports no state, and so promises nothing.
		calls.Go(func() { confirmed, _ = c.Adapter.Confirm(c.ctx, id, forConfirm(order)) })
		calls.Go(func() { cancelled, _ = c.Adapter.Cancel(c.ctx, id) })
		calls.Wait()

		if confirmed.State == provider.IntentSucceeded || cancelled.State == provider.IntentSucceeded {
			c.requireCharges("an answer that the intent is charged", order, 1)
		}
		if confirmed.State == provider.IntentCanceled || cancelled.State == provider.IntentCanceled {
			c.requireCharges("an answer that the intent is cancelled", order, 0)
		}
	}
}

func declineMovesNoMoney(c *checker) {
	c.needsTwoCalls()
	order := c.newOrder(c.DeclinedMethod)
	created, err := c.Adapter.Create(c.ctx, order)
	intent := created
	if err == nil {
		intent, err = c.Adapter.Confirm(c.ctx, created.ID, forConfirm(order))
	}
	c.requireFinalDecline(intent, err)
	c.requireCharges("a decline", order, 0)
	if created.ID != "" {
		c.requireState("a decline and Cancel", c.cancel(created.ID), provider.IntentCanceled)
	}
}

// A call that got no answer may have charged. A decline would tell the pipeline that it did not.
func timeoutIsUnknown(c *checker) {
	order := c.newOrder(c.UnansweredMethod)
	id := c.create(order).ID
	ctx, cancel := context.WithTimeout(c.ctx, 200*time.Millisecond)
	defer cancel()
	intent, err := c.Adapter.Confirm(ctx, id, forConfirm(order))

	c.require(err != nil, "Confirm of UnansweredMethod returned the state %q, and should fail when its context ends", intent.State)
	c.requireUnknown("Confirm", "charged", err)

	// The pipeline fails the order if Cancel now says that the intent is cancelled. An error promises nothing.
	ctx, cancel = context.WithTimeout(c.ctx, time.Second)
	defer cancel()
	if intent, err := c.Adapter.Cancel(ctx, id); err == nil && intent.State == provider.IntentCanceled {
		c.requireCharges("a timeout and an answer that the intent is cancelled", order, 0)
	}
}

// By this error a ledger notices that it has been pointed at another account.
func unknownIntent(c *checker) {
	_, err := c.Adapter.Retrieve(c.ctx, "unknown_"+rand.Text())
	c.require(errors.Is(err, provider.ErrNotFound), "Retrieve of an id that was never given out returned the error %v", err)
}

// After an outage, no payment starts until a probe passes.
func probePasses(c *checker) {
	err := c.Adapter.Probe(c.ctx)
	c.require(err == nil, "Probe failed: %v", err)
}
