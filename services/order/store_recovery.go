package order

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/schemas"
)

// The other witnesses have only a hash of an order's Idempotency-Key. So an order that is put back stores that hash as its
// key, and one that has given its key up stores its id. Both begin with a line break, which no client can send in a header.
const (
	hashedKeyPrefix = "\nhash:"
	noKeyPrefix     = "\nnone:"
)

func hashedKey(key string) string { return hashedKeyPrefix + recovery.HashKey(key) }

func (o order) restored() bool { return strings.HasPrefix(o.key, hashedKeyPrefix) }

// keyHash is "" for an order that has no key.
func (o order) keyHash() string {
	if hash, hashed := strings.CutPrefix(o.key, hashedKeyPrefix); hashed {
		return hash
	}
	if strings.HasPrefix(o.key, noKeyPrefix) {
		return ""
	}
	return recovery.HashKey(o.key)
}

// NewRecovery is the service's part in `payonce recover`.
func NewRecovery(ctx context.Context, deps Deps) (recovery.OrderTable, error) {
	return orderTable{NewStore(deps)}, checkMigrated(ctx, deps.DB)
}

// orderTable is the orders table as `payonce recover` sees it.
type orderTable struct{ store recovery.Store }

func (t orderTable) Store() recovery.Store { return t.store }

func (t orderTable) Newest(ctx context.Context) (time.Time, error) {
	newest, err := selectOrders(t.store.DB.WithContext(ctx), `ORDER BY id DESC LIMIT 1`)
	if err != nil || len(newest) == 0 {
		return time.Time{}, err
	}
	return time.Time(newest[0].CreatedAt), nil
}

func (t orderTable) Scan(ctx context.Context, since time.Time, visit func([]recovery.Row) error) error {
	first := firstIDAt(since)
	if err := t.scan(ctx, `status = 'pending' AND id < ?`, first, visit); err != nil {
		return err
	}
	if err := t.scan(ctx, `id >= ?`, first, visit); err != nil {
		return err
	}
	// A sequence is the time of its event, in Unix milliseconds.
	return eachRefunded(t.store.DB.WithContext(ctx), since.UnixMilli(), func(ids []string) error {
		rows, err := t.Find(ctx, ids)
		if err != nil {
			return err
		}
		return visit(slices.Collect(maps.Values(rows)))
	})
}

func (t orderTable) scan(ctx context.Context, condition, id string, visit func([]recovery.Row) error) error {
	for after := ""; ; {
		orders, err := selectOrders(t.store.DB.WithContext(ctx), `WHERE `+condition+` AND id > ? ORDER BY id LIMIT ?`, id, after, recovery.PageSize)
		if err != nil || len(orders) == 0 {
			return err
		}
		rows := make([]recovery.Row, len(orders))
		for i, o := range orders {
			rows[i], after = o.row(), o.ID
		}
		if err := visit(rows); err != nil {
			return err
		}
	}
}

func (t orderTable) Find(ctx context.Context, ids []string) (map[string]recovery.Row, error) {
	return findRows(t.store.DB.WithContext(ctx), ids)
}

func findRows(conn *gorm.DB, ids []string) (map[string]recovery.Row, error) {
	orders, err := selectOrders(conn, `WHERE id IN ?`, ids)
	rows := make(map[string]recovery.Row, len(orders))
	for _, o := range orders {
		rows[o.ID] = o.row()
	}
	if err != nil {
		return nil, err
	}
	return rows, addOperations(conn, rows, ids)
}

func (o order) row() recovery.Row {
	row := recovery.Row{Order: recovery.Order{OrderCreated: o.event(), KeyHash: o.keyHash()}, DuplicateOf: o.DuplicateOf}
	row.Operations = recovery.Operations{
		CancelRequested: o.CancelRequested, CaptureAmount: o.captureAmount, Phase: o.Phase, AmountRefunded: o.AmountRefunded, DisputeStatus: o.DisputeStatus,
	}
	if row.IntentID = o.ProviderRef; o.Status != pending {
		ended := schemas.StatusFailed
		if o.Status == paid {
			ended = schemas.StatusPaid
		}
		row.Outcome = recovery.Outcome{
			Status: ended, IntentID: o.ProviderRef, FailureCode: o.FailureCode, AdviceCode: o.AdviceCode,
			Captured: o.AmountCaptured, At: time.Time(*cmp.Or(o.CompletedAt, &o.CreatedAt)),
		}
	}
	return row
}

// AwaitWriters takes a lock that no writer can share, and lets go of it. On SQLite every write has such a lock.
func (t orderTable) AwaitWriters(ctx context.Context) error {
	err := t.store.DB.Write(ctx, func(tx *gorm.DB) error {
		if !t.store.DB.Postgres() {
			return nil
		}
		return tx.Exec(`LOCK TABLE orders IN SHARE MODE`).Error
	})
	if err != nil {
		return fmt.Errorf("wait for the orders that are being stored: %w", err)
	}
	return nil
}

func (t orderTable) Restore(ctx context.Context, rows []recovery.Row) error {
	orders := make([]order, len(rows))
	var outcomes []outcome
	for i, row := range rows {
		orders[i] = orderFrom(row.OrderCreated)
		orders[i].key, orders[i].DuplicateOf = hashedKeyPrefix+row.KeyHash, row.DuplicateOf
		orders[i].Phase = row.Phase
		if row.KeyHash == "" || row.DuplicateOf != "" {
			orders[i].key = noKeyPrefix + row.OrderID
		}
		if row.Status != "" {
			ended := outcomeOf(schemas.PaymentCompleted{
				OrderID: row.OrderID, Status: row.Status, ProviderRef: row.IntentID, FailureCode: row.FailureCode, AdviceCode: row.AdviceCode,
				AmountCaptured: row.Captured,
			})
			ended.at = row.At
			outcomes = append(outcomes, ended)
		}
	}
	err := t.store.DB.Write(ctx, func(tx *gorm.DB) error {
		if err := insertMissing(tx, orders); err != nil {
			return err
		}
		for _, o := range orders {
			if o.DuplicateOf == "" {
				continue
			}
			if err := tx.Exec(`UPDATE orders SET duplicate_of = ?, idempotency_key = ? WHERE id = ?`, o.DuplicateOf, o.key, o.ID).Error; err != nil {
				return err
			}
		}
		if err := restoreRequests(tx, rows); err != nil {
			return err
		}
		_, err := complete(tx, outcomes)
		return err
	})
	if err != nil {
		return fmt.Errorf("put orders back: %w", err)
	}
	return nil
}

// insertMissing inserts an order with no key if an older one, from outside the lost period, has that.
func insertMissing(tx *gorm.DB, orders []order) error {
	keyless := slices.Clone(orders)
	for i := range keyless {
		keyless[i].key = noKeyPrefix + keyless[i].ID
	}
	columns := append(slices.Clip(newOrderColumns), idColumn, database.Time("created_at", func(o order) time.Time { return time.Time(o.CreatedAt) }))
	for _, version := range [][]order{orders, keyless} {
		err := tx.Exec(`INSERT INTO orders (`+database.Names(columns...)+`, restored) SELECT *, true FROM ? AS lost WHERE true ON CONFLICT DO NOTHING`,
			database.Rows(version, columns...)).Error
		if err != nil {
			return err
		}
	}
	return nil
}
