package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

func TestAuditTakesPrunedOrdersForFinished(t *testing.T) {
	t.Parallel()
	p := startAudited(t)
	db := openDatabase(t, p.Database)
	paid, refunded, discarded := p.Place(check.Healthy), p.Place(check.Healthy), p.Place(check.Broken)
	captured := p.PlaceWith(check.Healthy, rig.Manual)
	p.AwaitPhase(captured, "authorized")
	p.Capture(captured, 0)
	p.Discard(p.AwaitLetter(discarded))
	p.RequirePaidOnce(paid, refunded, captured)
	p.RequireFailedUncharged(discarded)
	p.AwaitRefund(refunded, p.Refund(refunded, "refund", 500).ID, "succeeded")
	endWatches(t, db, refunded)
	awaitNoWatch(t, db, captured)
	p.AwaitConsumed(rig.Orders, rig.Retry0, rig.Retry1, rig.Payments)
	require.EqualValues(t, 4, pruneBefore(t, p, db, aMomentLater(), false).Orders)
	// The dead letters and the events are kept for a year, and the provider forgets nothing.
	for _, topic := range []string{rig.Orders, rig.Retry0, rig.Retry1, rig.Payments} {
		emptyTopic(t, p, topic)
	}

	report := awaitAudit(t, p.Exec("audit", "--serve"))
	require.Zero(t, report.Unjudged)
	for where, orders := range report.Waiting {
		require.Zero(t, orders, "orders that wait at %s", where)
	}
}
