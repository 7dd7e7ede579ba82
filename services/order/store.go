package order

import (
	"cmp"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/recovery"
)

// This file has the SQL that writes the orders table. The other store_ files have the rest.

// These conditions are spelt as in the partial indexes, so that planners use those.
const (
	hasReference   = `reference <> ''`
	holdsReference = hasReference + ` AND status <> 'failed' AND NOT reference_freed`
)

// hashedKeyColumn is the form in which an order that a recovery has put back holds the key.
var hashedKeyColumn = database.Text("hashed_key", func(o order) string { return hashedKey(o.key) })

var idColumn = database.Text("id", func(o order) string { return o.ID })

// newOrderColumns are written when an order is accepted, with its id and created_at.
var newOrderColumns = []database.Column[order]{
	database.Text("idempotency_key", func(o order) string { return o.key }),
	database.Text("customer_id", func(o order) string { return o.CustomerID }),
	database.Int64("amount", func(o order) int64 { return o.Amount }),
	database.Text("currency", func(o order) string { return o.Currency }),
	database.Text("payment_method", func(o order) string { return o.PaymentMethod }),
	database.Text("provider_customer", func(o order) string { return o.ProviderCustomer }),
	database.Text("reference", func(o order) string { return o.Reference }),
	database.Text("metadata", func(o order) string { return o.Metadata.Stored() }),
	database.Text("payment_method_type", func(o order) string { return o.PaymentMethodType }),
	database.Text("mandate", func(o order) string { return o.Mandate }),
	database.Text("capture_method", func(o order) string { return o.CaptureMethod }),
	database.Text("return_url", func(o order) string { return o.ReturnURL }),
	database.Int64("not_before_ms", func(o order) int64 { return o.NotBefore.millis() }),
	database.Text("phase", func(o order) string { return string(o.Phase) }),
}

// eachOrder scans by hand: on a page of a thousand, reflection would cost
// more than the query.
func eachOrder(db *gorm.DB, where string, args []any, visit func(order)) error {
	var o order
	var completedAt sql.NullTime
	var notBefore int64
	query := db.Raw(`
		SELECT id, idempotency_key, status, failure_code, advice_code, provider_ref, duplicate_of, created_at, completed_at,
			phase, cancel_requested, capture_amount, amount_captured, amount_refunded, dispute_status,
			provider_customer, reference, metadata, payment_method_type, mandate, capture_method, return_url, not_before_ms,
			customer_id, amount, currency, payment_method
		FROM orders `+where, args...)
	into := []any{
		&o.ID, &o.key, (*string)(&o.Status), &o.FailureCode, &o.AdviceCode, &o.ProviderRef, &o.DuplicateOf, (*time.Time)(&o.CreatedAt), &completedAt,
		(*string)(&o.Phase), &o.CancelRequested, &o.captureAmount, &o.AmountCaptured, &o.AmountRefunded, &o.DisputeStatus,
		&o.ProviderCustomer, &o.Reference, &o.Metadata, &o.PaymentMethodType, &o.Mandate, &o.CaptureMethod, &o.ReturnURL, &notBefore,
		&o.CustomerID, &o.Amount, &o.Currency, &o.PaymentMethod,
	}
	err := database.Each(query, func() {
		if o.CompletedAt = nil; completedAt.Valid {
			o.CompletedAt = new(timestamp(completedAt.Time))
		}
		o.NotBefore = timestampAt(notBefore)
		// An older release ends an order without touching these two columns.
		if o.Status != pending {
			o.Phase = ""
		}
		if o.AmountCaptured = cmp.Or(o.AmountCaptured, o.Amount); o.Status != paid {
			o.AmountCaptured = 0
		}
		visit(o)
	}, into...)
	if err != nil {
		return fmt.Errorf("read orders: %w", err)
	}
	return nil
}

func selectOrders(db *gorm.DB, where string, args ...any) (orders []order, err error) {
	err = eachOrder(db, where, args, func(o order) { orders = append(orders, o) })
	return orders, err
}

// A receipt says what became of a proposed order. Its zero value is an order that was neither stored nor found.
type receipt struct {
	// order is the one that holds the Idempotency-Key. It is new if created is set, and otherwise an earlier one, perhaps with other content.
	order   order
	created bool
	// rival is set instead if the key is new, but another order has the reference.
	rival *order
}

// insertOrFind gives the proposed orders ids, and stores each whose key and reference are free. The unique indexes decide races.
// Inserting in their order avoids a deadlock with an instance of an older release, which does not wait for its turn.
func insertOrFind(tx *gorm.DB, proposed []order) ([]receipt, error) {
	beginIDs(proposed)
	columns := database.Names(newOrderColumns...)
	// The subqueries look for orders that a recovery has put back and for pruned ones, which the unique indexes do not cover.
	// A subquery that gives a value is run once for each row, by the index. With NOT EXISTS,
	// PostgreSQL could keep a plan from when the table was small, and read all of it.
	idPrefix, inserted, err := insertInTurn(tx, gorm.Expr(`
		INSERT INTO orders (id, created_at, `+columns+`)
		SELECT id_prefix || id, created_at, `+columns+` FROM turn, ? AS proposed
		WHERE `+recovery.NoAlarmSQL+` AND (SELECT 1 FROM orders WHERE orders.idempotency_key = hashed_key) IS NULL
			AND (proposed.reference = '' OR (SELECT 1 FROM orders WHERE `+holdsReference+` AND reference = proposed.reference LIMIT 1) IS NULL
				AND (SELECT 1 FROM order_pruned_references AS pruned WHERE pruned.reference = proposed.reference) IS NULL)
		ORDER BY reference, idempotency_key
		ON CONFLICT DO NOTHING`,
		database.Rows(proposed, append(slices.Clip(newOrderColumns), idColumn, hashedKeyColumn)...)))
	if err != nil {
		return nil, fmt.Errorf("insert orders: %w", err)
	}
	if inserted > 0 {
		finishIDs(proposed, idPrefix)
	}
	if inserted < len(proposed) {
		return findHolders(tx, proposed)
	}
	receipts := make([]receipt, len(proposed))
	for i, o := range proposed {
		receipts[i] = receipt{order: o, created: true}
	}
	return receipts, nil
}

// findHolders looks up each proposed order's key, and then its reference.
func findHolders(tx *gorm.DB, proposed []order) ([]receipt, error) {
	var keys, references []string
	for _, o := range proposed {
		keys = append(keys, o.key, hashedKey(o.key))
	}
	byKey, byReference := map[string]order{}, map[string]*order{}
	err := eachOrder(tx, `WHERE idempotency_key IN (SELECT value FROM ? AS proposed)`, []any{values(keys)}, func(o order) { byKey[o.key] = o })
	if err != nil {
		return nil, err
	}
	receipts := make([]receipt, len(proposed))
	for i, o := range proposed {
		holder, found := byKey[o.key]
		if !found {
			holder, found = byKey[hashedKey(o.key)]
		}
		if receipts[i] = (receipt{order: holder, created: holder.ID == o.ID}); !found && o.Reference != "" {
			references = append(references, o.Reference)
		}
	}
	if len(references) > 0 {
		// As in insertOrFind, the inner subquery keeps to the index whatever the statistics say.
		err := eachOrder(tx, `WHERE id IN (SELECT (SELECT id FROM orders WHERE `+holdsReference+` AND reference = value LIMIT 1) FROM ? AS proposed)`,
			[]any{values(references)}, func(o order) { byReference[o.Reference] = &o })
		if err == nil { // second, since a prune may move an order there between the two reads
			err = addPrunedHolders(tx, references, byReference)
		}
		if err != nil {
			return nil, err
		}
	}
	for i, o := range proposed {
		if receipts[i].order.ID == "" {
			receipts[i].rival = byReference[o.Reference]
		}
	}
	// The turn was a write, so the commit waits for a standby even if every order was only found.
	return receipts, nil
}

func values(texts []string) clause.Expression {
	return database.Rows(texts, database.Text("value", func(s string) string { return s }))
}
