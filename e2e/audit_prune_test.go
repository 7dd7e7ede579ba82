package e2e

import (
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

func TestAuditTakesPrunedOrdersForFinished(t *testing.T) {
	t.Parallel()
	p := startAudited(t)
	db := openDatabase(t, p.Database)
	registry, err := schemas.NewRegistry(schemas.RegistryConfig{URL: p.Registry})
	require.NoError(t, err)
	paid, refunded, discarded := p.Place(check.Healthy), p.Place(check.Healthy), p.Place(check.Broken)
	captured := p.PlaceWith(check.Healthy, rig.Manual)
	p.AwaitPhase(captured, "authorized")
	p.Capture(captured, 0)
	kept := rig.Foreign(check.Healthy) // and waits for a capture
	record := p.Records(0, kept)[0]
	codec, err := schemas.NewCodec[schemas.OrderCreated](t.Context(), registry, p.Kafka.Name(rig.Orders))
	require.NoError(t, err)
	record.Value, err = codec.Encode(schemas.OrderCreated{
		OrderID: kept.ID, CustomerID: "c1", Amount: 500, Currency: "USD", PaymentMethod: check.Healthy, CreatedAt: time.Now(), CaptureMethod: "manual",
	})
	require.NoError(t, err)
	p.Produce(record)
	p.AwaitRecord(kept, rig.Events)
	p.Discard(p.AwaitLetter(discarded))
	p.RequirePaidOnce(paid, refunded, captured)
	p.RequireFailedUncharged(discarded)
	p.AwaitRefund(refunded, p.Refund(refunded, "refund", 500).ID, "succeeded")
	endWatches(t, db, refunded)
	awaitNoWatch(t, db, captured)
	p.AwaitConsumed(rig.Orders, rig.Retry0, rig.Retry1, rig.Payments)
	require.EqualValues(t, 4, pruneBefore(t, p, db, aMomentLater(), false).Orders)
	requireWaiting := func(wanted map[string]int64) {
		service := p.Exec("audit", "--serve", "--database="+testenv.DatabaseURL(t))
		defer service.Stop()
		report := awaitAudit(t, service)
		maps.DeleteFunc(report.Waiting, func(_ string, orders int64) bool { return orders == 0 })
		require.Equal(t, wanted, report.Waiting)
		require.Zero(t, report.Unjudged)
	}
	requireWaiting(map[string]int64{"authorized": 1})

	// The dead letters and the events are kept for a year, and the provider forgets nothing.
	for _, topic := range []string{rig.Orders, rig.Retry0, rig.Retry1, rig.Payments} {
		emptyTopic(t, p, topic)
	}
	requireWaiting(map[string]int64{})
}
