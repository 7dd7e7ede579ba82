package payment

import (
	"context"
	"slices"

	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

// dispute is a row of payment_disputes. We only follow disputes: the shop answers them at the provider.
type dispute struct {
	ID     string                 `json:"id"`
	Status provider.DisputeStatus `json:"status"`
}

func (g aggregate) disputeOpen() bool {
	return slices.ContainsFunc(g.disputes, func(d dispute) bool { return !d.Status.Closed() })
}

// disputeStatus is that of the dispute which matters most to the shop, or "".
func (g aggregate) disputeStatus() provider.DisputeStatus {
	weight := func(d dispute) (w int) {
		if d.Status.BarsRefunds() {
			w += 2
		}
		if !d.Status.Closed() {
			w++
		}
		return w
	}
	if len(g.disputes) == 0 {
		return ""
	}
	return slices.MaxFunc(g.disputes, func(a, b dispute) int { return weight(a) - weight(b) }).Status
}

// followDisputes reads the payment's disputes if one is open, or if the provider may have one that we lack.
func (a attempt) followDisputes(ctx context.Context, g aggregate, hinted bool) (aggregate, error) {
	if !a.provider.canListDisputes() || !hinted && !g.disputeOpen() {
		return g, nil
	}
	found, err := a.provider.disputesOf(ctx, g.IntentID)
	if err != nil {
		return g, err
	}
	seen := g.disputes
	return a.ledger.amendIfChanged(ctx, g, func(g *aggregate) error {
		// A dispute can go back and forth, so its status does not tell which of two lists is the later.
		if len(g.disputes) != len(seen) || slices.ContainsFunc(seen, func(d dispute) bool { return !slices.Contains(g.disputes, d) }) {
			return errSuperseded
		}
		for _, theirs := range found {
			g.adoptDispute(dispute{theirs.ID, theirs.Status})
		}
		return nil
	})
}

// adoptDispute announces both ends of a dispute that was over before we heard of it.
func (g *aggregate) adoptDispute(d dispute) {
	i := slices.IndexFunc(g.disputes, func(known dispute) bool { return known.ID == d.ID })
	switch {
	case i < 0:
		g.disputes = append(g.disputes, d)
		g.announce(schemas.EventDisputeOpened).DisputeID = d.ID
	case g.disputes[i] == d:
		return
	default:
		if g.disputes[i] = d; !d.Status.Closed() {
			g.announce(schemas.EventDisputeChanged).DisputeID = d.ID
		}
	}
	if d.Status.Closed() {
		event := g.announce(schemas.EventDisputeClosed)
		event.DisputeID, event.DisputeOutcome = d.ID, string(d.Status)
	}
}
