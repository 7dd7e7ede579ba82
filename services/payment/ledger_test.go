package payment

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider"
)

func (r *rig) opened(t *testing.T, id string) payment {
	p, err := r.ledger.open(t.Context(), provider.Order{ID: id, CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: cardGood}, time.Now())
	require.NoError(t, err)
	return p
}

func TestAnAttemptStartsAgainIfARestoreLosesItsRow(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	p := r.opened(t, "o1")
	_, err := r.ledger.refresh(t.Context(), p)
	require.NoError(t, err)

	r.emptyLedger(t)
	_, err = r.ledger.refresh(t.Context(), p)
	require.ErrorIs(t, err, errSuperseded)
}

func TestAPaymentThatAppearsDuringABatchIsNotAmendedWithoutItsLock(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	r := newRig(t)
	db := r.deps.DB
	r.opened(t, "held")
	holder := db.Begin()
	defer holder.Rollback()
	require.NoError(t, holder.Exec(`SELECT FROM payments FOR UPDATE`).Error)

	var done []amendment
	finished := make(chan error, 1)
	go func() {
		finished <- db.Write(t.Context(), func(tx *gorm.DB) (err error) {
			keep := func(*aggregate) error { return nil }
			done, err = r.ledger.amendAll(tx, []amendment{{orderID: "held", change: keep}, {orderID: "late", change: keep}})
			return err
		})
	}()
	testenv.Eventually(t, "the batch to wait for its lock", func() (waits bool) {
		require.NoError(t, holder.Raw(`SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))`).Scan(&waits).Error)
		return waits
	})
	r.opened(t, "late")
	require.NoError(t, holder.Commit().Error)

	require.NoError(t, <-finished)
	require.NoError(t, done[0].refusal)
	require.ErrorIs(t, done[1].refusal, errVanished)
}
