package e2e

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// seedOrders makes six days of orders, up to an hour ago. A tenth are dead letters, and a twentieth have failed.
// Big-Corp has a tenth of all, "former" the oldest twentieth, and "once" a single one. The rest have up to 1% each.
const seedOrders = `
	INSERT INTO orders (id, idempotency_key, customer_id, amount, currency, payment_method, reference, provider_customer,
		status, phase, failure_code, provider_ref, not_before_ms, created_at, completed_at)
	SELECT (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || '7' || left(hash, 19))::uuid::text, hash, customer,
		100 + n % 9900, (ARRAY['USD', 'USD', 'EUR'])[1 + n % 3], 'pm_card_visa',
		CASE WHEN n % 7 < 5 THEN 'INV-' || n WHEN n % 7 = 5 THEN 'cart-' || n ELSE '' END,
		CASE WHEN customer ~ '^B|[0-4]$' THEN 'cus_N' || left(md5(customer), 14) ELSE '' END,
		status, phase,
		CASE WHEN status <> 'failed' THEN '' WHEN n % 1000 = 1 THEN 'expired_card' ELSE 'card_declined' END,
		CASE WHEN phase <> 'scheduled' THEN 'pi_3Q' || right(hash, 22) ELSE '' END,
		CASE WHEN phase = 'scheduled' THEN extract(epoch FROM now() + interval '30 days') * 1000 ELSE 0 END,
		at, CASE WHEN status <> 'pending' THEN at + interval '1 s' END
	FROM (
		SELECT n, md5(n::text) AS hash, date_trunc('milliseconds', now() - interval '1 hour' - (1 - n::float / @size) * interval '6 days') AS at,
			CASE WHEN abs(hashint4(n)) % 10 = 0 THEN 'Big-Corp' WHEN n < @size / 20 THEN 'former' WHEN n = @size / 2 + 2 THEN 'once'
				ELSE (ARRAY['c', 'C'])[1 + n % 2] || floor(power(random(), 3) * @size / 5) END AS customer,
			CASE WHEN n % 10 = 0 THEN 'dead_letter' WHEN n % 200 = 3 THEN 'processing' WHEN n % 500 = 5 THEN 'scheduled'
				WHEN n % 20000 = 7 THEN 'authorized' ELSE '' END AS phase
		FROM generate_series(1, @size) n OFFSET 0
	) AS made, LATERAL (SELECT CASE WHEN phase <> '' THEN 'pending' WHEN n % 20 = 1 THEN 'failed' ELSE 'paid' END AS status) AS ended`

// seedTheRest follows from the orders. What SQL cannot encode, a letter's bytes and the audit's record of an
// order, is copied from the two orders that went through the pipeline, @paid and @dead.
var seedTheRest = []string{
	`CREATE TEMPORARY VIEW seeded AS SELECT *, (extract(epoch FROM created_at) * 1000)::bigint AS ms, abs(hashtext(id) % 1000) AS lot
	FROM orders WHERE id NOT IN ('@paid', '@dead')`,

	`INSERT INTO payments (order_id, customer_id, amount, currency, payment_method, reference, provider_customer, received_at,
		status, phase, hold, intent_id, failure_code, settled_at, settled_topic)
	SELECT id, customer_id, amount, currency, payment_method, reference, provider_customer, created_at,
		status, phase, CASE phase WHEN 'dead_letter' THEN 'held' ELSE '' END, provider_ref, failure_code, completed_at, 'orders'
	FROM seeded WHERE phase <> 'scheduled'`,

	`INSERT INTO order_refunds (order_id, id, amount, status, provider_ref, created_at)
	SELECT id, 'rf_' || md5(id), 50, 'succeeded', 're_3Q' || right(md5(id), 22), completed_at FROM seeded WHERE status = 'paid' AND lot < 30`,
	`INSERT INTO payment_refunds (id, order_id, amount, status, failure_code, provider_ref, requested_ms, changed_ms, sends, refusals,
		first_sent_ms, resolved_by, resolved_reason)
	SELECT id, order_id, amount, status, '', provider_ref, 1, 1, 1, 0, 1, '', '' FROM order_refunds`,

	// Besides the open letters, job 1 has replayed those of 1% of the paid orders, and a tenth of the open ones came back from it.
	`INSERT INTO dead_letters (fingerprint, join_key, state, order_id, cause, error, amount, currency, in_doubt, unrelated, attempts, replays,
		kafka_partition, kafka_offset, size, ordered_at, dead_at, from_job, from_turn)
	SELECT md5(id), md5(id), CASE status WHEN 'paid' THEN 'replayed' ELSE 'open' END, id,
		CASE WHEN lot = 999 THEN 'timeout' ELSE 'processing_error' END, 'the provider answered 500', amount, currency, lot = 999, false, 3, 0,
		0, ms, 500, ms, ms + 1000, (lot / 100 = 5)::int, 0
	FROM seeded WHERE phase = 'dead_letter' OR status = 'paid' AND lot < 10 ORDER BY id`,
	`INSERT INTO dead_letter_records SELECT fingerprint, (SELECT encoded FROM dead_letter_records) FROM dead_letters WHERE order_id <> '@dead'`,
	`INSERT INTO dead_letter_actions (letter_id, action, actor, reason, allow_old, job_id, acted_at, result, fate)
	SELECT id, 'replay', 'ana', 'the issuer is back', false, 1, dead_at, 'replayed', 'paid' FROM dead_letters WHERE state = 'replayed'`,
	`INSERT INTO dead_letter_jobs (action, state, note, criteria, rate, actor, reason, allow_old, total, totals, too_old, done, skipped, failed,
		paid, came_back, started_at, ended_at, after_id, last_id)
	SELECT 'replay', 'done', '', '{}', 1000, 'ana', 'the issuer is back', false, n, '[]', 0, n, 0, 0, n, 0, 1, 2, 0, 0
	FROM (SELECT count(*) AS n FROM dead_letter_actions) AS replayed, generate_series(1, 100)`,

	`INSERT INTO audit_orders (id, dossier, closed_at)
	SELECT id, (SELECT dossier FROM audit_orders WHERE id = '@paid'), CASE WHEN status <> 'pending' THEN ms END FROM seeded`,
	`INSERT INTO audit_findings (order_id, kind, stage, detail, found_at, amount, ranking, share, currency)
	SELECT id, CASE WHEN lot = 100 THEN 'duplicated' ELSE 'mismatched' END, 'charged', 'what the provider has differs', ms, amount, -amount, amount, currency
	FROM seeded WHERE lot BETWEEN 100 AND 109`,
	`UPDATE audit_findings_version SET version = version + 1`,

	`INSERT INTO order_activity (acted_at, action, actor, reason, order_id, target, amount, currency)
	SELECT (extract(epoch FROM created_at) * 1000)::bigint, 'refund', 'ana', 'arrived broken', order_id, id, amount, 'USD' FROM order_refunds`,
}

// seed fills the database of a pipeline that is stopped. The planner has no statistics until the caller asks for them.
func seed(b *testing.B, db *pgx.Conn, size int, paidID, deadID string) {
	began := time.Now()
	values := strings.NewReplacer("@size", strconv.Itoa(size), "@paid", paidID, "@dead", deadID)
	for _, statement := range append([]string{
		`DO $$ DECLARE name text; BEGIN
			FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = current_schema() LOOP
				EXECUTE format('ALTER TABLE %I SET (autovacuum_enabled = false)', name);
			END LOOP;
		END $$`,
		seedOrders,
	}, seedTheRest...) {
		_, err := db.Exec(b.Context(), values.Replace(statement))
		require.NoError(b, err, statement)
	}
	b.Logf("seeded %d orders in %.0f s", size, time.Since(began).Seconds())
}

// analyze does what autovacuum would have done by now.
func analyze(b *testing.B, db *pgx.Conn) {
	_, err := db.Exec(b.Context(), "VACUUM ANALYZE "+queryText(b, db, `SELECT string_agg(tablename, ', ') FROM pg_tables WHERE schemaname = current_schema()`))
	require.NoError(b, err)
}

func queryText(b *testing.B, db *pgx.Conn, query string) (value string) {
	require.NoError(b, db.QueryRow(b.Context(), query).Scan(&value), query)
	return value
}
