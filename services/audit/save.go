package audit

import (
	"encoding/json"
	"slices"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
)

func saveRows(tx *gorm.DB, rows []row) error {
	column := func(name string, get func(schedule) millis.Time) database.Column[row] {
		return database.Int64(name, func(r row) int64 { return int64(get(r.next)) })
	}
	for chunk := range slices.Chunk(rows, rowsPerStatement) {
		err := tx.Exec(`
			INSERT INTO audit_orders (id, dossier, judge_at, ask_orders_at, ask_provider_at, uncopied_at, closed_at, ask_letters_at)
			SELECT id, dossier, nullif(judge, 0), nullif(ask_orders, 0), nullif(ask_provider, 0), nullif(uncopied, 0), nullif(closed, 0),
				nullif(ask_letters, 0)
			FROM ? AS new WHERE true
			ON CONFLICT (id) DO UPDATE SET dossier = excluded.dossier, judge_at = excluded.judge_at,
				ask_orders_at = excluded.ask_orders_at, ask_provider_at = excluded.ask_provider_at,
				uncopied_at = excluded.uncopied_at, closed_at = excluded.closed_at, ask_letters_at = excluded.ask_letters_at`,
			database.Rows(chunk,
				database.Text("id", func(r row) string { return r.id }),
				database.Bytes("dossier", func(r row) []byte { return r.encoded }),
				column("judge", func(s schedule) millis.Time { return s.judge }),
				column("ask_orders", func(s schedule) millis.Time { return s.askOrders }),
				column("ask_provider", func(s schedule) millis.Time { return s.askProvider }),
				column("uncopied", func(s schedule) millis.Time { return s.uncopied }),
				column("ask_letters", func(s schedule) millis.Time { return s.askLetters }),
				column("closed", func(s schedule) millis.Time { return s.closed }),
			)).Error
		if err != nil {
			return err
		}
	}
	return nil
}

func saveBuckets(tx *gorm.DB, buckets map[millis.Time]totalsByStage) error {
	rows := make([]storedBucket, 0, len(buckets))
	for start, stages := range buckets {
		encoded, err := json.Marshal(stages)
		if err != nil {
			return err
		}
		rows = append(rows, storedBucket{int64(start), string(encoded)})
	}
	for chunk := range slices.Chunk(rows, rowsPerStatement) {
		err := tx.Exec(`INSERT INTO audit_buckets (start, stages) SELECT * FROM ? AS new WHERE true
			ON CONFLICT (start) DO UPDATE SET stages = excluded.stages`,
			database.Rows(chunk,
				database.Int64("start", func(b storedBucket) int64 { return b.Start }),
				database.Text("stages", func(b storedBucket) string { return b.Stages }),
			)).Error
		if err != nil {
			return err
		}
	}
	return nil
}

func saveCheckpoint(tx *gorm.DB, c *checkpoint) error {
	state, err := c.encode()
	if err != nil {
		return err
	}
	return tx.Exec(`UPDATE audit_checkpoint SET state = ?`, state).Error
}

// prune deletes up to limit orders that closed before a time, and the buckets
// from before it. It takes the unjudged ones among them out of the totals.
func prune(tx *gorm.DB, totals *checkpoint, before millis.Time, limit int) (int64, error) {
	if err := tx.Exec(`DELETE FROM audit_buckets WHERE start < ?`, int64(before)).Error; err != nil {
		return 0, err
	}
	var ids []string
	err := tx.Raw(`SELECT id FROM audit_orders WHERE closed_at < ? ORDER BY closed_at LIMIT ?`, int64(before), limit).Scan(&ids).Error
	if err != nil || len(ids) == 0 {
		return 0, err
	}
	if totals.Findings[unjudged] > 0 {
		if err := lockFindings(tx); err != nil {
			return 0, err
		}
		deleted := tx.Exec(`DELETE FROM audit_findings WHERE kind = ? AND order_id IN ?`, unjudged, ids)
		if deleted.Error != nil {
			return 0, deleted.Error
		}
		totals.Findings[unjudged] -= deleted.RowsAffected
	}
	return int64(len(ids)), tx.Exec(`DELETE FROM audit_orders WHERE id IN ?`, ids).Error
}
