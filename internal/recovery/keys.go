package recovery

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"example.com/payonce/schemas"
)

// A restored order database has forgotten some Idempotency-Keys. A client that sends one of them again before
// the alarm gets a second order. One of the two keeps the key: the one that was charged, or else the first.
// The other fails with duplicate_request, and names that one in duplicate_of.

// A claimant is one of the orders that share a key.
type claimant struct {
	*evidence
	order      Order
	outcome    Outcome
	charged    bool // or it may be, and that cannot be stopped
	authorized bool
	undecided  bool // see ErrUndecided
}

func (p *pass) mendKeys(ctx context.Context) error {
	return p.facts.eachShared(ctx, keyHashColumn, p.mendKey)
}

func (p *pass) mendKey(ctx context.Context, ids []string) error {
	claimants, err := p.claimants(ctx, ids)
	if err == nil {
		claimants, err = p.releaseExpiredKeys(ctx, claimants)
	}
	if err != nil || len(claimants) < 2 {
		return err
	}
	// The keeper is chosen anew each time, since an order that is being failed can turn out to be charged.
	for p.writes {
		keeper := keeperOf(claimants)
		i := slices.IndexFunc(claimants, func(c *claimant) bool { return c != keeper && !c.outcome.ended() && !c.charged && !c.undecided })
		if i < 0 {
			break
		}
		if err := p.failDuplicate(ctx, claimants[i]); err != nil {
			return err
		}
	}

	keeper := keeperOf(claimants)
	for _, c := range claimants {
		if c == keeper {
			continue
		}
		todo := c.plan(p.period)
		if !p.writes && !c.outcome.ended() && !c.charged {
			todo = plan{} // it would be failed, and not sent again
		}
		if c.evidence.order == nil || c.evidence.order.DuplicateOf != keeper.id {
			todo.note(DuplicateFound, c.id, "it has the Idempotency-Key of order %s", keeper.id)
			c.order.CreatedAt, _ = c.acceptedAt(c.order, p.period)
			todo.order = cmp.Or(todo.order, &Row{Order: c.order, Outcome: c.outcome})
		}
		if todo.order != nil {
			todo.order.DuplicateOf = keeper.id
		}
		if c.charged {
			todo.note(NeedsPerson, c.id, "one request made this order and %s, and both were charged, or may be: refund one", keeper.id)
		}
		if c.undecided {
			todo.note(NeedsPerson, c.id, "its charge may have been sent, so it becomes a dead letter: resolve that, and refund it if it turns out paid")
		}
		if err := errors.Join(p.carryOut(ctx, todo), p.facts.add(fact{orderID: c.id, marks: duplicate})); err != nil {
			return err
		}
	}
	return nil
}

// claimants are those of the orders that our own API took.
func (p *pass) claimants(ctx context.Context, ids []string) ([]*claimant, error) {
	page, err := p.evidence(ctx, ids)
	if err != nil {
		return nil, err
	}
	var claimants []*claimant
	for _, e := range page {
		order, _ := e.content()
		if _, ours := e.acceptedAt(order, p.period); ours && !e.pruned {
			outcome := e.outcome(order, p.period.ledger)
			claimants = append(claimants, &claimant{e, order, outcome, e.charged(order, outcome), e.authorized(order, outcome), false})
		}
	}
	return claimants, nil
}

// releaseExpiredKeys returns the claimants that are near the newest in time. An older one was pruned before its key was used again, and
// comes back only into a database that has lost its horizon. It is put back without the key.
func (p *pass) releaseExpiredKeys(ctx context.Context, claimants []*claimant) ([]*claimant, error) {
	for ; len(claimants) > 1; claimants = claimants[1:] {
		oldest, newest := claimants[0], claimants[len(claimants)-1]
		first, _ := oldest.acceptedAt(oldest.order, p.period)
		if last, _ := newest.acceptedAt(newest.order, p.period); last.Sub(first) < LeastPruneAge {
			break
		}
		todo := oldest.plan(p.period)
		if todo.order != nil {
			todo.order.KeyHash = ""
		}
		if err := errors.Join(p.carryOut(ctx, todo), p.facts.add(fact{orderID: oldest.id, marks: duplicate})); err != nil {
			return nil, err
		}
	}
	return claimants, nil
}

func keeperOf(claimants []*claimant) *claimant {
	i := slices.IndexFunc(claimants, func(c *claimant) bool { return c.charged })
	if i < 0 {
		i = slices.IndexFunc(claimants, func(c *claimant) bool { return c.authorized && !c.outcome.ended() })
	}
	if i < 0 {
		i = slices.IndexFunc(claimants, func(c *claimant) bool { return c.outcome.FailureCode != CodeDuplicateRequest })
	}
	return claimants[max(i, 0)]
}

// failDuplicate first gives the ledger the order's intent, if it has one, so that this is the one that gets cancelled.
func (p *pass) failDuplicate(ctx context.Context, c *claimant) error {
	if repair := c.plan(p.period).payment; repair != nil {
		repair.Resend = false
		if err := p.Ledger.Restore(ctx, []Repair{*repair}); err != nil {
			return err
		}
	}
	outcome, err := p.Ledger.FailDuplicate(ctx, c.order)
	if c.undecided = errors.Is(err, ErrUndecided); err != nil && !c.undecided && !errors.Is(err, ErrMayBeCharged) {
		return err
	}
	c.outcome, c.charged = outcome, outcome.Status != schemas.StatusFailed && !c.undecided
	c.payment = &Row{Order: c.order, Outcome: outcome}
	return nil
}
