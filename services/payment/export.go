package payment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/schemas"
)

// The types of a Movement.
const (
	MovementCharge = "charge"
	MovementRefund = "refund"
	// MovementFailedRefund is a refund that the provider took and then failed. It may have succeeded in between.
	MovementFailedRefund = "failed_refund"
)

// A Movement is a charge or a refund, for the books.
type Movement struct {
	Type     string
	At       time.Time
	Amount   int64
	Currency string

	OrderID, Reference, CustomerID string
	RefundID, ProviderRef          string
}

// Export hands over the charges that were settled in [from, to), and the refunds that got their present status then.
// So periods that follow one another miss nothing. It goes by order id, and each order's charge comes before its refunds.
func Export(ctx context.Context, db *database.DB, from, to time.Time, visit func(Movement) error) error {
	if err := checkMigrated(ctx, db); err != nil {
		return err
	}
	if err := checkWhole(db.WithContext(ctx), from); err != nil {
		return err
	}
	within := func(t time.Time) bool { return !t.Before(from) && t.Before(to) }
	err := ledgerTable{ledger: &ledger{db: db}}.eachRange(ctx, func(conn *gorm.DB, after, through string) (string, error) {
		// A sequence is the time of the payment's last event, so an older one rules a refund out.
		var ids []string
		err := conn.Raw(`SELECT order_id FROM payments WHERE order_id > ? AND order_id <= ? AND status = 'paid'
			AND (settled_at >= ? AND settled_at < ? OR sequence >= ?) ORDER BY order_id LIMIT ?`,
			after, through, from.UTC(), to.UTC(), max(from.UnixMilli(), 1), recovery.PageSize).Scan(&ids).Error
		if err != nil || len(ids) == 0 {
			return through, err
		}
		if len(ids) == recovery.PageSize {
			through = ids[len(ids)-1]
		}
		payments, err := readAggregates(conn, ids)
		if err != nil {
			return "", err
		}
		for _, id := range ids {
			for _, m := range payments[id].movements() {
				if within(m.At) && err == nil {
					err = visit(m)
				}
			}
		}
		return through, err
	})
	if err != nil {
		return err
	}
	return checkWhole(db.WithContext(ctx), from) // a prune or a restore may have come meanwhile
}

// checkWhole refuses a period that the ledger does not have in full.
func checkWhole(conn *gorm.DB, from time.Time) error {
	horizon, err := recovery.Horizon(conn, name)
	if err != nil {
		return err
	}
	if millis.Of(from) < horizon {
		return fmt.Errorf("the ledger is pruned, so an export can begin no earlier than %s", horizon.Add(time.Second).Time().Format(time.RFC3339))
	}
	users, err := recovery.Users(conn)
	if slices.Equal(users, []string{"order"}) {
		err = errors.New("only the order service has used this database: give the payment service's as --database")
	}
	return cmp.Or(err, recovery.CheckNoAlarm(conn))
}

func (g *aggregate) movements() []Movement {
	if g == nil { // it was pruned just now
		return nil
	}
	charge := Movement{
		Type: MovementCharge, At: *g.SettledAt, Amount: g.captured(), Currency: g.Currency,
		OrderID: g.OrderID, Reference: g.Reference, CustomerID: g.CustomerID, ProviderRef: g.IntentID,
	}
	all := []Movement{charge}
	for _, r := range g.refunds {
		m := charge
		m.At, m.Amount, m.RefundID, m.ProviderRef = r.ChangedMs.Time(), r.Amount, r.ID, r.ProviderRef
		switch {
		case r.Status == schemas.RefundSucceeded:
			m.Type = MovementRefund
		case r.Status == schemas.RefundFailed && r.ProviderRef != "":
			m.Type = MovementFailedRefund
		default:
			continue
		}
		all = append(all, m)
	}
	return all
}
