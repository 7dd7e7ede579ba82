package payment

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/recovery"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
)

// pruneAll deletes the orders' payments, under a horizon that lies that far ahead.
func (r *rig) pruneAll(t *testing.T, ahead time.Duration, ids ...string) {
	time.Sleep(2 * time.Millisecond)
	require.NoError(t, NewStore(r.deps).RaiseHorizon(t.Context(), time.Now().Add(ahead)))
	require.NoError(t, r.deps.DB.Write(t.Context(), func(tx *gorm.DB) error { return deletePayments(tx, ids) }))
	time.Sleep(2 * time.Millisecond)
}

func TestAWorkerThatWasFrozenThroughAPruneOpensNoRow(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	record := r.record(t, event("o1", cardGood))
	require.Equal(t, "settled", r.try(t.Context(), record))
	stale, _, err := r.ledger.find(t.Context(), "o1")
	require.NoError(t, err)
	r.pruneAll(t, 0, "o1")

	_, err = r.ledger.refresh(t.Context(), stale)
	require.ErrorIs(t, err, errVanished)
	require.Equal(t, "dead_letter pruned", r.try(t.Context(), record))
	r.requireResult(t, "o1", "")
}

func TestAHorizonFromAWrongClockDropsNoOrderUnseen(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.pruneAll(t, time.Hour, "none")
	record := r.record(t, event("o1", cardGood))
	record.Headers = recovery.WithKeyHash(nil, recovery.HashKey("key"))
	require.Equal(t, "dead_letter pruned", r.try(t.Context(), record))

	require.NoError(t, r.deps.DB.Exec(`UPDATE recovery_stores SET pruned_before_ms = ?`, time.Now().UnixMilli()+1).Error)
	time.Sleep(2 * time.Millisecond) // the horizon has now passed
	record.Headers = retrytopic.ReplayHeaders(record.Headers)
	require.Equal(t, "dead_letter pruned", r.try(t.Context(), record))
}

func TestAPrunedOrderThatIsWrittenAgainWithANewDateDoesNotPayItsReferenceAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	require.Equal(t, "settled", r.try(t.Context(), r.record(t, invoice("o1", cardGood, "INV-1"))))
	r.pruneAll(t, 0, "o1")
	r.fake.forgetKeys()
	require.Equal(t, "dead_letter pruned", r.try(t.Context(), r.record(t, invoice("o1", cardGood, "INV-1"))))
	r.requireResult(t, "o1", "")
}

func TestACancelledOrderIsKeptUntilItWouldHaveBeenDue(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	order := event("o1", cardGood)
	order.NotBefore = new(time.Now().AddDate(0, 2, 0))
	r.command(t, order, cancelCommand)
	r.sweepOnce(t)
	r.requireResult(t, "o1", codeCanceledByRequest)
	for months, wanted := range map[int]bool{1: false, 3: true} {
		finished, err := finishedPayments(r.deps.DB.WithContext(t.Context()), []string{"o1"}, time.Now().AddDate(0, months, 0))
		require.NoError(t, err)
		require.Equal(t, wanted, finished["o1"], "after %d months", months)
	}
}

func TestOnlyANewCommandForAPrunedPaymentBecomesALetter(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	order := r.record(t, event("o1", cardGood))
	require.Equal(t, "settled", r.try(t.Context(), order))
	written := time.Now()
	r.pruneAll(t, 0, "o1")

	for _, kind := range []schemas.CommandType{schemas.CommandCancel, schemas.CommandCapture, schemas.CommandRefund} {
		value, err := r.commands.Encode(schemas.PaymentCommand{Type: kind, OrderID: "o1", Order: order.Value, RefundID: "r1", Amount: 1, RequestedAt: written})
		require.NoError(t, err)
		require.NoError(t, r.takeCommand(t.Context(), &kgo.Record{Value: value, Timestamp: written}), kind)
		err = r.takeCommand(t.Context(), &kgo.Record{Value: value, Timestamp: time.Now()})
		require.ErrorIs(t, err, errPruned, kind)
		route, _ := retrytopic.Classify(err)
		require.Equal(t, retrytopic.RouteDeadLetter, route)
	}
	_, opened, err := r.ledger.find(t.Context(), "o1")
	require.NoError(t, err)
	require.False(t, opened)
}
