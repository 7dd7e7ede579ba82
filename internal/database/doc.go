// Package database opens PostgreSQL or SQLite behind GORM. On both, a commit
// that was acknowledged is on disk, and a call without a deadline of its own
// gives up after ten seconds.
//
// A commit costs far more than a row, so hot paths write through a [Batcher],
// which gathers concurrent calls into one transaction, and pass their rows as
// [Rows], which is a table to select from:
//
//	func insert(tx *gorm.DB, orders []Order) ([]struct{}, error) {
//		rows := database.Rows(orders,
//			database.Text("id", func(o Order) string { return o.ID }),
//			database.Int64("amount", func(o Order) int64 { return o.Amount }),
//		)
//		return nil, tx.Exec(`
//			INSERT INTO orders (id, amount)
//			SELECT id, amount FROM ? AS new WHERE true
//			ON CONFLICT DO NOTHING`, rows).Error
//	}
//
//	inserts := database.NewBatcher(db, insert, database.BatcherOptions[Order]{
//		Key:          func(o Order) string { return o.ID },
//		OneStatement: true,
//	})
//	_, err := inserts.Do(ctx, order)
//
// SQLite needs the WHERE before ON CONFLICT. An update reads the same way:
//
//	tx.Raw(`
//		UPDATE orders SET amount = new.amount FROM ? AS new
//		WHERE orders.id = new.id
//		RETURNING orders.id`, rows).Scan(&changed)
//
// A write that may find its work done already calls [AwaitStandby] then.
// [Unavailable] is an error to wait out, and [Refused] one that is the row's fault.
// [DB.WithLock] runs work in one process at a time, and a [Notifier] wakes it
// from the others.
package database
