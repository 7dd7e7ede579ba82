package main

import (
	"context"
	"fmt"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

// prefillOrders makes paid orders as the service does: ids that are UUIDv7 and
// rise with time, ten a second until yesterday, and keys and customers that are scattered.
const prefillOrders = `
	INSERT INTO orders (id, idempotency_key, customer_id, amount, currency, payment_method, status, created_at, completed_at)
	SELECT (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || '7' || left(hash, 19))::uuid::text,
		hash, 'c' || floor(random() * $2::int), 100 + n % 9900, 'USD', 'pm_card_visa', 'paid', at, at
	FROM generate_series(1, $1::int) n,
		LATERAL (SELECT md5(n::text) AS hash, now() - interval '1 day' - ($1::int - n) * interval '100 ms' AS at) made`

const prefillPayments = `
	INSERT INTO payments (order_id, customer_id, amount, currency, payment_method, received_at, status, intent_id, settled_at, settled_topic)
	SELECT id, customer_id, amount, currency, payment_method, created_at, 'paid', 'pi_' || left(idempotency_key, 24), completed_at, 'orders'
	FROM orders`

// stored measures payonce's throughput on tables that are already large.
func (b *bench) stored(ctx context.Context) {
	b.topRate(ctx) // what it is held against
	b.trial(ctx, "stored", standard, func(t *rig.Trial, m *report.Measurement) error {
		m.Note, m.Reduced = fmt.Sprintf("%d orders stored", b.Million), b.reduced()
		if _, err := t.DB.Exec(ctx, prefillOrders, b.Million, rig.Customers); err != nil {
			return fmt.Errorf("prefill the orders: %w", err)
		}
		// A table that grew slowly has been vacuumed and written out long ago.
		for _, statement := range []string{prefillPayments, "VACUUM ANALYZE orders, payments", "CHECKPOINT"} {
			if _, err := t.DB.Exec(ctx, statement); err != nil {
				return fmt.Errorf("prefill the database: %w", err)
			}
		}
		// The mock knows none of those intents, so the services would take the ledger for another account's.
		if err := t.Command(ctx, "bind", "--provider-url", t.Provider.URL()); err != nil {
			return err
		}
		p, err := startPayonce(ctx, t, 1)
		if err != nil {
			return err
		}
		return b.saturate(ctx, p, b.WarmUp, m)
	})
}
