package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

type charge struct {
	OrderID string `json:"order_id"`
	Amount  int64  `json:"amount"`
}

// CheckCharges fails unless the provider charged exactly these amounts, by order id, once each.
func (t *Trial) CheckCharges(ctx context.Context, owed map[string]int64) error {
	var charges []charge
	err := t.Provider.get(ctx, "/mock/charges", func(body io.Reader) error { return json.NewDecoder(body).Decode(&charges) })
	if err != nil {
		return fmt.Errorf("list the charges: %w", err)
	}
	return compare(owed, charges)
}

func compare(owed map[string]int64, charges []charge) error {
	if len(owed) == 0 {
		return errors.New("no order was paid")
	}
	charged := make(map[string]bool, len(charges))
	for _, c := range charges {
		switch amount, known := owed[c.OrderID]; {
		case !known:
			return fmt.Errorf("order %s was charged, but is not paid", c.OrderID)
		case charged[c.OrderID]:
			return fmt.Errorf("order %s was charged twice", c.OrderID)
		case c.Amount != amount:
			return fmt.Errorf("order %s is for %d, but was charged %d", c.OrderID, amount, c.Amount)
		}
		charged[c.OrderID] = true
	}
	for id := range owed {
		if !charged[id] {
			return fmt.Errorf("order %s is paid, but was not charged", id)
		}
	}
	return nil
}

// CheckOrders fails unless each accepted order, and no other, is stored, paid, in
// the ledger and charged once. It returns when each was paid, by number.
func (t *Trial) CheckOrders(ctx context.Context, sent []Sent) ([]time.Time, error) {
	paidAt, owed := make([]time.Time, len(sent)), make(map[string]int64, len(sent))
	var id, key string
	var completed *time.Time
	// Only the load's keys have a dash.
	rows, _ := t.DB.Query(ctx, `
		SELECT o.id, o.idempotency_key, CASE WHEN o.status = 'paid' AND p.status = 'paid' THEN o.completed_at END
		FROM orders o LEFT JOIN payments p ON p.order_id = o.id WHERE o.idempotency_key LIKE '%-%'`)
	_, err := pgx.ForEachRow(rows, []any{&id, &key, &completed}, func() error {
		_, digits, _ := strings.Cut(key, "-")
		switch number, err := strconv.Atoi(digits); {
		case err != nil || number >= len(sent) || !sent[number].Accepted:
			return fmt.Errorf("order %s was stored, but never accepted", id)
		case completed == nil:
			return fmt.Errorf("order %s is not paid, or not in the ledger", id)
		default:
			paidAt[number], owed[id] = *completed, Amount(number)
			return nil
		}
	})
	if err != nil {
		return nil, err
	}
	for number, s := range sent {
		if s.Accepted && paidAt[number].IsZero() {
			return nil, fmt.Errorf("order number %d was accepted, and is lost", number)
		}
	}
	return paidAt, t.CheckCharges(ctx, owed)
}
