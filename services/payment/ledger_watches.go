package payment

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
)

// A watch is the sweep's note to come back to a payment.
type watch struct {
	OrderID  string
	DueMs    millis.Time // 0 ends the watch
	LeaseID  int64
	Version  int64
	Subjects subjects
	Failures int64
}

// subjects are what the hints since the last look were about.
type subjects int64

const (
	aboutRefunds subjects = 1 << iota
	aboutDisputes
)

// urgently is a due time far in the past. Watches are served in the order of those times, so this puts one ahead of
// every poll, and behind the urgent ones that came before it.
func urgently(now millis.Time) millis.Time { return now.Add(-10 * 365 * 24 * time.Hour) }

// rewatchSQL brings an existing watch forward. Its new version keeps a look that is under way from undoing that.
const rewatchSQL = ` ON CONFLICT (order_id) DO UPDATE SET version = payment_watches.version + 1,
	subjects = payment_watches.subjects | excluded.subjects,
	due_ms = CASE WHEN excluded.due_ms < payment_watches.due_ms THEN excluded.due_ms ELSE payment_watches.due_ms END`

var (
	watchIDColumn  = database.Text("order_id", func(w watch) string { return w.OrderID })
	watchDueColumn = database.Int64("due_ms", func(w watch) int64 { return int64(w.DueMs) })
	leaseIDColumn  = database.Int64("lease_id", func(w watch) int64 { return w.LeaseID })
)

func addWatches(tx *gorm.DB, watches []watch) error {
	if len(watches) == 0 {
		return nil
	}
	return tx.Exec(`INSERT INTO payment_watches (order_id, due_ms) SELECT order_id, due_ms FROM ? AS new WHERE true`+rewatchSQL,
		database.Rows(watches, watchIDColumn, watchDueColumn)).Error
}

func (l *ledger) wakeSweep() {
	select {
	case l.watchAdded <- struct{}{}:
	default:
	}
}

// addHints watches the payments that have the hints' intents. Every plain charge brings a hint about
// its intent, so such a hint counts only for a payment that waits.
func (l *ledger) addHints(tx *gorm.DB, hints []provider.Hint) ([]struct{}, error) {
	bits := map[provider.Subject]subjects{provider.AboutRefund: aboutRefunds, provider.AboutDispute: aboutDisputes}
	return make([]struct{}, len(hints)), tx.Exec(`
		INSERT INTO payment_watches (order_id, due_ms, subjects) SELECT hint.order_id, ?, hint.subjects FROM ? AS hint
		WHERE (SELECT intent_id = hint.intent_id AND (hint.subjects <> 0 OR phase <> '') FROM payments WHERE order_id = hint.order_id)`+rewatchSQL,
		urgently(l.now()), database.Rows(hints,
			database.Text("order_id", func(h provider.Hint) string { return h.OrderID }),
			database.Text("intent_id", func(h provider.Hint) string { return h.IntentID }),
			database.Int64("subjects", func(h provider.Hint) int64 { return int64(bits[h.About]) }),
		)).Error
}

// leaseWatches takes the most overdue watches that no process is at work on, apart from those of some orders.
// While there is none, it only reads.
func (l *ledger) leaseWatches(ctx context.Context, limit int, except ...string) (leased []watch, err error) {
	now, except := l.now(), append(except, "") // SQL has no empty list
	const due = `SELECT order_id FROM payment_watches WHERE due_ms <= ? AND leased_ms <= ? AND order_id NOT IN ? ORDER BY due_ms LIMIT ?`
	var first string
	if err := l.db.WithContext(ctx).Raw(due, now, now, except, 1).Scan(&first).Error; err != nil || first == "" {
		return nil, err
	}
	lock := ""
	if l.db.Postgres() {
		lock = ` FOR UPDATE SKIP LOCKED`
	}
	err = l.db.Write(ctx, func(tx *gorm.DB) error {
		var ids []string
		if err := tx.Raw(due+lock, now, now, except, limit).Scan(&ids).Error; err != nil {
			return err
		}
		return tx.Raw(`UPDATE payment_watches SET leased_ms = ?, lease_id = ? WHERE order_id IN ? RETURNING ?`,
			now.Add(leaseLength), 1+rand.Int64N(1<<62), ids, database.ColumnsOf(watch{})).Scan(&leased).Error
	})
	if err != nil {
		return nil, err // it may be the commit that failed, and then no lease is ours
	}
	return leased, nil
}

// lockWatches takes the rows in the order in which watches are added. An update would take them in any, and could deadlock.
func lockWatches(tx *gorm.DB, watches []watch) error {
	if tx.Name() != "postgres" {
		return nil
	}
	return tx.Exec(`SELECT 1 FROM payment_watches WHERE order_id IN (SELECT order_id FROM ? AS new) ORDER BY order_id FOR UPDATE`,
		database.Rows(watches, watchIDColumn)).Error
}

// sameLeaseSQL keeps a statement that arrives late from touching the lease that another process has by then.
const sameLeaseSQL = ` WHERE payment_watches.order_id = new.order_id AND payment_watches.lease_id = new.lease_id`

// renewLeases returns the orders whose lease was still the caller's.
func (l *ledger) renewLeases(ctx context.Context, watches []watch) (renewed []string, err error) {
	err = l.db.Write(ctx, func(tx *gorm.DB) error {
		if err := lockWatches(tx, watches); err != nil {
			return err
		}
		return tx.Raw(`UPDATE payment_watches SET leased_ms = ? FROM ? AS new`+sameLeaseSQL+` RETURNING payment_watches.order_id`,
			l.now().Add(leaseLength), database.Rows(watches, watchIDColumn, leaseIDColumn)).Scan(&renewed).Error
	})
	if err != nil {
		return nil, err
	}
	return renewed, nil
}

// returnWatches ends the leases. A watch that has had a hint meanwhile keeps its due time.
func returnWatches(tx *gorm.DB, watches []watch) ([]struct{}, error) {
	if err := lockWatches(tx, watches); err != nil {
		return nil, err
	}
	var ended []string
	for _, w := range slices.DeleteFunc(slices.Clone(watches), func(w watch) bool { return w.DueMs != 0 }) {
		ended = append(ended, w.OrderID)
	}
	err := tx.Exec(`
		UPDATE payment_watches SET leased_ms = 0, lease_id = 0, failures = new.failures,
			due_ms = CASE WHEN payment_watches.version = new.version THEN new.due_ms ELSE payment_watches.due_ms END,
			subjects = CASE WHEN payment_watches.version = new.version THEN new.subjects ELSE payment_watches.subjects END
		FROM ? AS new`+sameLeaseSQL,
		database.Rows(watches, watchIDColumn, watchDueColumn, leaseIDColumn,
			database.Int64("version", func(w watch) int64 { return w.Version }),
			database.Int64("subjects", func(w watch) int64 { return int64(w.Subjects) }),
			database.Int64("failures", func(w watch) int64 { return w.Failures }),
		)).Error
	if err == nil && len(ended) > 0 {
		err = tx.Exec(`DELETE FROM payment_watches WHERE order_id IN ? AND due_ms = 0`, ended).Error
	}
	return make([]struct{}, len(watches)), err
}
