package payment

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

// One reference is paid once. The order API refuses a second order for it, but other producers do not ask the
// API. So a payment must also hold its reference in the ledger before it is charged. It keeps it until it
// fails or is refunded in full.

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

// claimForPaid is for a payment that turns out to be paid without holding its reference: somebody charged it by
// hand, or a restore has lost its claim. It takes the reference from a rival that is still pending, which then fails.
func claimForPaid(tx *gorm.DB, payments []payment) error {
	var paid []payment
	for _, p := range payments {
		if p.Status == statusPaid && p.Reference != "" {
			paid = append(paid, p)
		}
	}
	if len(paid) == 0 {
		return nil
	}
	// Sorted as the claims' Batcher sorts them, so that all instances lock rows in the same order.
	slices.SortFunc(paid, func(a, b payment) int { return strings.Compare(a.Reference, b.Reference) })
	_, err := claimFrom(tx, slices.CompactFunc(paid, func(a, b payment) bool { return a.Reference == b.Reference }), statusFailed, statusPending)
	return err
}

// freeReference is for good. If a refund fails afterwards, another order may have the reference by then.
func freeReference(tx *gorm.DB, p payment) error {
	return tx.Exec(`DELETE FROM payment_references WHERE reference = ? AND order_id = ?`, p.Reference, p.OrderID).Error
}

// restoreClaim gives a payment that a recovery has put back its reference again. One that is being charged counts as paid.
func restoreClaim(tx *gorm.DB, p payment, processing bool) (err error) {
	switch {
	case p.Reference == "" || p.Status == statusFailed:
	case p.Status == statusPaid || processing:
		_, err = claimFrom(tx, []payment{p}, statusFailed, statusPending)
	default:
		_, err = claimFrom(tx, []payment{p}, statusFailed)
	}
	return err
}
