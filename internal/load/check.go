package load

import (
	"context"
	"fmt"
	"strings"
	"time"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
)

// check holds the API's final word on each order against the provider's charges.
func (r *run) check(ctx context.Context, report *Report) error {
	// By the API's clock, the run cannot have begun before this.
	orders := r.tally.all()
	if len(orders) == 0 {
		return nil
	}
	from := orders[0].created.Add(-orders[0].accepted - time.Second)

	// Outcomes come first: by the time an order reads as paid, its charge must be listed.
	var strays []string
	err := r.insist(ctx, func() (err error) {
		strays, err = r.readOutcomes(ctx, from)
		return err
	})
	if err != nil {
		return err
	}
	var charges map[string][]apiCharge
	err = r.insist(ctx, func() error {
		charges = make(map[string][]apiCharge, len(orders))
		return r.api.charges(ctx, func(c apiCharge) bool {
			if o := r.tally.find(c.OrderID); o != nil {
				charges[o.id] = append(charges[o.id], c)
			}
			return true
		})
	})
	if err != nil {
		return err
	}

	for _, o := range orders {
		report.Charges += len(charges[o.id])
		if problem := r.judge(o.state, contentOf(o.number, r.cfg.Fates), charges[o.id]); problem != "" {
			report.blame(o.id, problem)
		}
	}
	for _, id := range r.tally.twins {
		report.blame(id, "one id for two idempotency keys")
	}
	// While a request is unanswered, its order may rightly be unknown to us.
	if r.tally.sent == r.tally.accepted {
		for _, id := range strays {
			report.blame(id, "a second order for one idempotency key")
		}
	}
	return nil
}

// judge returns what is wrong with an order, or "".
func (r *run) judge(s state, sent content, charges []apiCharge) string {
	if len(charges) > 1 {
		return fmt.Sprintf("charged %d times", len(charges))
	}
	for _, c := range charges {
		amount, err := r.isoAmount(c)
		if err != nil || amount != sent.amount || !strings.EqualFold(c.Currency, sent.currency) {
			return fmt.Sprintf("an order of %s was charged as %d %s in the provider's units",
				money.Format(sent.amount, sent.currency), c.Amount, text.Clean(c.Currency, 8))
		}
	}
	switch charged := len(charges) == 1; {
	case s == paid && !charged:
		return "paid without a charge"
	case s == failed && charged:
		return "failed, yet charged"
	case s == pending:
		return "still pending, with no open dead letter"
	case s == finished:
		return "lost: accepted, but the API does not list it"
	}
	return "" // a dead letter may have its one charge already, if the reply was lost
}

func (r *run) isoAmount(c apiCharge) (int64, error) {
	if r.cfg.ChargeToISO == nil {
		return c.Amount, nil
	}
	return r.cfg.ChargeToISO(c.Amount, c.Currency)
}

// insist repeats a read through passing faults, for the stall timeout at most.
func (r *run) insist(ctx context.Context, read func() error) error {
	deadline := time.Now().Add(r.cfg.StallTimeout)
	for failures := 1; ; failures++ {
		err := read()
		if err == nil || refused(err) || time.Now().After(deadline) || backoff.Sleep(ctx, backoff.Delay(failures)) != nil {
			return err
		}
	}
}
