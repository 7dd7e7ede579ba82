package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
)

// prefillOrders makes paid orders as the service does: ids that are UUIDv7 and
// rise with time, ten a second until yesterday, and keys and customers that are scattered.
const prefillOrders = `
	INSERT INTO orders (id, idempotency_key, customer_id, amount, currency, payment_method, status, created_at, completed_at, provider_ref)
	SELECT (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || '7' || left(hash, 19))::uuid::text,
		hash, 'c' || floor(random() * $2::int), 100 + n % 9900, 'USD', 'pm_card_visa', 'paid', at, at, 'pi_' || right(hash, 24)
	FROM generate_series(1, $1::int) n,
		LATERAL (SELECT md5(n::text) AS hash, now() - interval '1 day' - ($1::int - n) * interval '100 ms' AS at) made`

const prefillPayments = `
	INSERT INTO payments (order_id, customer_id, amount, currency, payment_method, received_at, status, intent_id, settled_at, settled_topic)
	SELECT id, customer_id, amount, currency, payment_method, created_at, 'paid', provider_ref, completed_at, 'orders'
	FROM orders`

// readIndexes puts a copy's indexes into the operating system's cache, where those of a database in use are.
// Making the copy does not: a machine may drop the pages that were written and never read.
const readIndexes = `
	CREATE EXTENSION pg_prewarm;
	SELECT pg_prewarm(indexrelid, 'read') FROM pg_index WHERE indrelid IN ('orders'::regclass, 'payments'::regclass)`

// stored measures payonce's throughput on tables that are already large.
func (b *bench) stored(ctx context.Context) {
	b.storedTrial(ctx, "stored/throughput", func(p pipeline, m *report.Measurement) error {
		return b.saturate(ctx, p, b.WarmUp, m)
	})
}

// storedLatency measures those tables under the loads of the latency measure, so that
// its window has the same past as the one that it is held against.
func (b *bench) storedLatency(ctx context.Context) {
	phases, _ := b.latencyPhases(ctx)
	b.storedTrial(ctx, "stored/latency", func(p pipeline, m *report.Measurement) error {
		return b.runPhases(ctx, p, m, phases...)
	})
}

// storedTrial gives each run its own copy of one database, since filling takes minutes.
func (b *bench) storedTrial(ctx context.Context, name string, take func(pipeline, *report.Measurement) error) {
	orders := report.StoredMillions * b.Million
	if err := b.rig.Prefill(ctx, func(t *rig.Trial) error { return prefill(ctx, t, orders) }); err != nil {
		b.record(ctx, name, func(*report.Measurement) error { return err })
		return
	}
	plan := standard
	plan.Prefilled = true
	b.releaseTrial(ctx, name, report.Payonce, plan, func(p pipeline, m *report.Measurement) error {
		m.Note, m.Reduced = fmt.Sprintf("%d orders stored", orders), b.reduced()
		if _, err := p.DB.Exec(ctx, readIndexes); err != nil {
			return fmt.Errorf("read the indexes into the page cache: %w", err)
		}
		return take(p, m)
	})
}

// prefill grows the indexes row by row. Building them afterwards would be faster,
// but would pack them tighter than a table in use ever has them.
func prefill(ctx context.Context, t *rig.Trial, orders int) error {
	log.Printf("storing %d orders", orders)
	began := time.Now()
	if _, err := t.DB.Exec(ctx, prefillOrders, orders, rig.Customers); err != nil {
		return fmt.Errorf("prefill the orders: %w", err)
	}
	// A table that grew slowly has been vacuumed long ago.
	for _, statement := range []string{prefillPayments, "VACUUM (FREEZE, ANALYZE) orders, payments"} {
		if _, err := t.DB.Exec(ctx, statement); err != nil {
			return fmt.Errorf("prefill the database: %w", err)
		}
	}
	var size string
	err := t.DB.QueryRow(ctx, `SELECT pg_size_pretty(pg_database_size(current_database()))`).Scan(&size)
	log.Printf("  %s in %s", size, time.Since(began).Round(time.Second))
	return err
}
