package payment

import (
	"context"
	"fmt"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

// One reference is paid once. The order API refuses a second order for it, but other producers do not ask the
// API. So a payment must also hold its reference in the ledger before it is charged. It keeps it unless it fails.

// claimSQL makes each payment the holder of its reference, unless another holds it whose status is not among
// the given ones. It always writes the row, so that rivals queue for its lock and RETURNING names the winner.
const claimSQL = `
	INSERT INTO payment_references (reference, order_id) SELECT reference, order_id FROM ? AS new WHERE true
	ON CONFLICT (reference) DO UPDATE SET order_id = CASE
		WHEN (SELECT status FROM payments WHERE payments.order_id = payment_references.order_id) IN ? THEN excluded.order_id
		ELSE payment_references.order_id END
	RETURNING reference, order_id`

// claimReference reports whether the payment may be charged: it has no reference, or now holds it.
func (l *ledger) claimReference(ctx context.Context, p payment) (bool, error) {
	if p.Reference == "" {
		return true, nil
	}
	holder, err := l.claims.Do(ctx, p)
	if err != nil {
		return false, fmt.Errorf("%w: %w", errLedger, err)
	}
	if holder == "" {
		return false, errSkipped
	}
	return holder == p.OrderID, nil
}

// claimReferences returns the holder of each payment's reference. No two of the payments have the same one.
func claimReferences(tx *gorm.DB, payments []payment) ([]string, error) {
	return claimFrom(tx, payments, statusFailed)
}

func claimFrom(tx *gorm.DB, payments []payment, losers ...status) ([]string, error) {
	byReference := make(map[string]string, len(payments))
	var reference, holder string
	query := tx.Raw(claimSQL, database.Rows(payments, referenceColumn, orderIDColumn), losers)
	err := database.Each(query, func() { byReference[reference] = holder }, &reference, &holder)
	holders := make([]string, len(payments))
	for i, p := range payments {
		holders[i] = byReference[p.Reference]
	}
	return holders, err
}

// restoreClaim gives a payment that a recovery has put back its reference again. If it has moved money, it takes
// that from a rival which is still pending, so that the rival fails. Of two that are paid, either may hold it.
func restoreClaim(tx *gorm.DB, p payment, movesMoney bool) (err error) {
	switch {
	case p.Reference == "" || p.Status == statusFailed:
	case movesMoney:
		_, err = claimFrom(tx, []payment{p}, statusFailed, statusPending)
	default:
		_, err = claimFrom(tx, []payment{p}, statusFailed)
	}
	return err
}
