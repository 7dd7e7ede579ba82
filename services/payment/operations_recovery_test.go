package payment

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/recovery"
	"example.com/payonce/schemas"
)

func TestAChargeInOneCallThatIsPutBackIsSentOnlyWhileItsKeyHolds(t *testing.T) {
	t.Parallel()
	r := newRig(t, withOneCall(day))
	for id, c := range map[string]struct {
		sent time.Duration
		want string
	}{"young": {time.Hour, "settled"}, "old": {13 * time.Hour, "retry unknown_charge"}} {
		order := event(id, cardGood)
		repair := recovery.Repair{Order: recovery.Order{OrderCreated: order}, Amendment: &recovery.Amendment{ChargeSent: time.Now().Add(-c.sent)}}
		require.NoError(t, r.Recovery().Restore(t.Context(), []recovery.Repair{repair}))
		require.Equal(t, c.want, r.try(t.Context(), r.record(t, order)))
	}
	require.Zero(t, r.fake.charges("old"))
}

func TestARecoveryPassesOverARequestWithAnotherOrdersRefundID(t *testing.T) {
	t.Parallel()
	r := newRig(t, withFullProvider)
	for id, refunds := range []int{1, 0} {
		repair := recovery.Repair{
			Order:     recovery.Order{OrderCreated: event(string(rune('a'+id)), cardGood)},
			Outcome:   recovery.Outcome{Status: schemas.StatusPaid, IntentID: "pi_1", At: time.Now()},
			Amendment: &recovery.Amendment{Requested: []recovery.Refund{{ID: "rf_1", Amount: 100, RequestedAt: time.Now()}}},
		}
		require.NoError(t, r.Recovery().Restore(t.Context(), []recovery.Repair{repair}))
		g, err := r.ledger.load(t.Context(), repair.OrderID)
		require.NoError(t, err)
		require.Len(t, g.refunds, refunds)
	}
}
