package payment

import (
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/retrytopic"
)

func TestACommandWaitsForARestoreThatComesJustBeforeItsWrite(t *testing.T) {
	t.Parallel()
	for name, restore := range map[string]string{
		"the payment is gone":          `DELETE FROM payments`,
		"the payment is pending again": `UPDATE payments SET status = 'pending'`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, withOperations)
			order := r.paid(t, "o1")
			r.ledger.amendments = database.NewBatcher(r.deps.DB, func(tx *gorm.DB, wanted []amendment) ([]amendment, error) {
				const alarm = `INSERT INTO recovery_alarms (service, cause, detail, raised_ms, since_ms) VALUES ('payment', 'database_restored', '', 1, 0)`
				for _, statement := range []string{restore, alarm} {
					if err := tx.Exec(statement).Error; err != nil {
						return nil, err
					}
				}
				return r.ledger.amendAll(tx, wanted)
			}, database.BatcherOptions[amendment]{})

			err := r.takeCommand(t.Context(), r.commandRecord(t, order, refundOf("rf", 5)))
			require.ErrorContains(t, err, "gone back in time")
			route, _ := retrytopic.Classify(err)
			require.Equal(t, retrytopic.RouteWait, route)
			var refunds int64
			require.NoError(t, r.deps.DB.Table("payment_refunds").Count(&refunds).Error)
			require.Zero(t, refunds)
		})
	}
}
