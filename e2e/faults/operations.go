package faults

import (
	"context"
	"math/rand/v2"
	"time"

	"example.com/payonce/e2e/faults/check"
)

// usualOperations is the share of orders with an operation that gives about 12 refunds for every 100 orders.
const usualOperations = 0.14

// resolved is counted with the operations, although no client can bring it about.
const resolved = "unknown refund resolved by the operator"

// operation is a kind of order, and what people do about it once it is accepted.
type operation struct {
	name   string
	cards  int    // in the deck
	method string // of payment
	terms  terms
	// follow reports whether the operation came about. A fault can get in its way: a customer may come too late, for one.
	follow func(context.Context, client) bool
}

type terms int

const (
	noTerms terms = iota
	scheduled
	customerPresent
	debit
	manualCapture
)

var operations = []*operation{
	{"scheduled order", 1, check.Healthy, scheduled, func(ctx context.Context, c client) bool {
		return time.Now().Before(c.NotBefore) && c.reaches(ctx, "paid")
	}},
	{"cancel while scheduled", 1, check.Healthy, scheduled, func(ctx context.Context, c client) bool {
		return c.cancel(ctx) && time.Now().Before(c.NotBefore)
	}},
	{"cancel just as due", 1, check.Healthy, scheduled, func(ctx context.Context, c client) bool {
		inTime := time.Now().Before(c.NotBefore)
		sleep(ctx, time.Until(c.NotBefore)-100*time.Millisecond)
		return c.dawdle(ctx, time.Second) && c.cancel(ctx) && inTime
	}},
	{"cancel at once", 1, check.Healthy, noTerms, func(ctx context.Context, c client) bool { return c.cancel(ctx) }},
	{"cancel while waiting for a retry", 1, check.FlakyOnce, noTerms, func(ctx context.Context, c client) bool {
		return c.dawdle(ctx, c.p.timing.retryDelays[0]) && c.cancel(ctx)
	}},
	{"cancel while waiting for the customer", 1, check.Authentication, customerPresent, func(ctx context.Context, c client) bool {
		return c.reaches(ctx, "requires_action") && c.cancel(ctx)
	}},
	{"cancel while waiting for a capture", 1, check.Healthy, manualCapture, func(ctx context.Context, c client) bool {
		return c.reaches(ctx, "authorized") && c.cancel(ctx)
	}},

	{"3-D Secure passed", 1, check.Authentication, customerPresent, func(ctx context.Context, c client) bool {
		if c.dice.IntN(4) == 0 { // just as the time runs out
			sleep(ctx, c.p.timing.action()-500*time.Millisecond)
			c.dawdle(ctx, time.Second)
		}
		return c.authenticate(ctx, check.PassChallenge) && c.reaches(ctx, "paid")
	}},
	{"3-D Secure failed", 1, check.Authentication, customerPresent, func(ctx context.Context, c client) bool {
		return c.authenticate(ctx, check.FailChallenge) && c.reaches(ctx, "failed")
	}},
	{"3-D Secure abandoned", 1, check.Authentication, customerPresent, func(ctx context.Context, c client) bool {
		order, _ := c.await(ctx, "failed")
		return order.FailureCode == "authentication_timeout"
	}},
	{"debit paid", 1, check.Debit, debit, func(ctx context.Context, c client) bool { return c.reaches(ctx, "paid") }},
	{"debit failed", 1, check.DebitFails, debit, func(ctx context.Context, c client) bool { return c.reaches(ctx, "failed") }},

	{"full capture", 1, check.Healthy, manualCapture, func(ctx context.Context, c client) bool {
		return c.reaches(ctx, "authorized") && c.capture(ctx, 0) && c.reaches(ctx, "paid")
	}},
	{"partial capture, then a full refund", 1, check.Healthy, manualCapture, func(ctx context.Context, c client) bool {
		if !c.reaches(ctx, "authorized") || !c.capture(ctx, c.part(70)) || !c.reaches(ctx, "paid") {
			return false
		}
		c.refund(ctx, "too-much", c.Amount)
		return c.refund(ctx, "all", 0)
	}},
	{"capture racing a cancel", 1, check.Healthy, manualCapture, func(ctx context.Context, c client) bool {
		if !c.reaches(ctx, "authorized") {
			return false
		}
		captured, canceled := atOnce(func() bool { return c.capture(ctx, 0) }, func() bool { return c.cancel(ctx) })
		return captured || canceled
	}},

	{"full refund", 8, check.Healthy, noTerms, whenPaid(func(ctx context.Context, c client, _ string) bool { return c.refund(ctx, "all", 0) })},
	{"partial refund", 8, check.Healthy, noTerms, whenPaid(func(ctx context.Context, c client, _ string) bool {
		return c.refund(ctx, "part", c.part(10+c.dice.Int64N(80)))
	})},
	// Both fit twice over, so the provider's own limit would not stop a repeat.
	{"two equal refunds", 10, check.Healthy, noTerms, whenPaid(func(ctx context.Context, c client, _ string) bool {
		first, second := c.refundTwice(ctx, c.part(20))
		return first && second
	})},
	{"two refunds of 60% at once", 4, check.Healthy, noTerms, whenPaid(func(ctx context.Context, c client, _ string) bool {
		first, second := c.refundTwice(ctx, c.part(60))
		return first != second
	})},
	{"refund's key again after a lost reply", 4, check.Healthy, noTerms, whenPaid(func(ctx context.Context, c client, _ string) bool {
		impatient, hangUp := context.WithTimeout(ctx, time.Duration(1+c.dice.IntN(20))*time.Millisecond)
		defer hangUp()
		answered := c.refund(impatient, "part", c.part(30))
		return c.dawdle(ctx, time.Second) && c.refund(ctx, "part", c.part(30)) && !answered
	})},
	{"refund that later fails", 1, check.RefundFails, noTerms, whenPaid(func(ctx context.Context, c client, _ string) bool {
		accepted := c.refund(ctx, "first", c.part(60))
		c.dawdle(ctx, 2*c.p.timing.provider)
		c.refund(ctx, "second", c.part(60)) // there is room for it only once the first has failed
		return accepted
	})},
	{"refund by hand, racing one of ours", 1, check.Healthy, noTerms, whenPaid(func(ctx context.Context, c client, intentID string) bool {
		ours := c.part(pick(c.dice, []int64{30, 60}))
		byHand, _ := atOnce(func() bool { return c.refundByHand(ctx, intentID, c.part(60)) }, func() bool { return c.refund(ctx, "part", ours) })
		return byHand
	})},
	{"dispute won", 1, check.Disputed, noTerms, dispute(true)},
	{"dispute lost", 1, check.Disputed, noTerms, dispute(false)},
}

func whenPaid(then func(ctx context.Context, c client, intentID string) bool) func(context.Context, client) bool {
	return func(ctx context.Context, c client) bool {
		order, paid := c.await(ctx, "paid")
		return paid && then(ctx, c, order.ProviderRef)
	}
}

func dispute(win bool) func(context.Context, client) bool {
	return whenPaid(func(ctx context.Context, c client, intentID string) bool {
		c.refund(ctx, "part", c.part(50))
		return c.dawdle(ctx, c.p.timing.provider) && c.closeDispute(ctx, intentID, win)
	})
}

// shuffledOperations deals from a deck, so that even a short run has every operation.
func shuffledOperations(dice *rand.Rand) (deck []*operation) {
	for _, op := range operations {
		for range op.cards {
			deck = append(deck, op)
		}
	}
	dice.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return deck
}

// prepare turns an order into one for the operation.
func (p *pipeline) prepare(op *operation, order check.Content) check.Content {
	order.PaymentMethod = op.method
	// A full refund frees the reference, and a late rival could then rightly be paid too.
	if hasRival(order) {
		order.Amount += 10
	}
	switch op.terms {
	case scheduled:
		order.NotBefore = time.Now().Add(p.timing.provider).Truncate(time.Millisecond).UTC()
	case customerPresent:
		order.ReturnURL = p.provider.url() + "/shop"
	case debit:
		order.Currency, order.MethodType, order.Mandate = "EUR", "sepa_debit", "mandate_of_the_fault_suite"
	case manualCapture:
		order.CaptureMethod = "manual"
	}
	return order
}
