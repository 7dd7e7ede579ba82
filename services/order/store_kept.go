package order

import (
	"fmt"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

// keptResult is a row of order_kept_results.
type keptResult struct {
	digest, orderID     string
	value, schemaHeader database.Blob
}

func insertKept(tx *gorm.DB, results []keptResult) ([]struct{}, error) {
	err := tx.Exec(`
		INSERT INTO order_kept_results (digest, order_id, value, schema_header)
		SELECT * FROM ? AS new
		WHERE (new.order_id = '' OR EXISTS (SELECT 1 FROM orders WHERE id = new.order_id AND status = 'pending'))
			AND (SELECT count(*) FROM order_kept_results WHERE order_id = new.order_id) < ?
		ON CONFLICT (digest) DO NOTHING`,
		database.Rows(results,
			database.Text("digest", func(k keptResult) string { return k.digest }),
			database.Text("order_id", func(k keptResult) string { return k.orderID }),
			database.Bytes("value", func(k keptResult) []byte { return k.value }),
			database.Bytes("schema_header", func(k keptResult) []byte { return k.schemaHeader }),
		), maxKeptPerOrder).Error
	if err != nil {
		return nil, fmt.Errorf("keep payment results: %w", err)
	}
	return make([]struct{}, len(results)), database.AwaitStandby(tx)
}

func countKept(db *gorm.DB) (count int64, err error) {
	err = db.Table("order_kept_results").Count(&count).Error
	return count, err
}

func selectKept(db *gorm.DB, afterDigest string, limit int) (page []keptResult, err error) {
	var k keptResult
	query := db.Raw(`SELECT digest, order_id, value, schema_header FROM order_kept_results
		WHERE digest > ? ORDER BY digest LIMIT ?`, afterDigest, limit)
	err = database.Each(query, func() { page = append(page, k) }, &k.digest, &k.orderID, &k.value, &k.schemaHeader)
	return page, err
}

// deleteKept goes through the digests in all, and deletes those that are done or whose order has ended.
func deleteKept(tx *gorm.DB, all, done []string) error {
	return tx.Exec(`DELETE FROM order_kept_results WHERE digest IN ? AND (digest IN ? OR order_id <> ''
		AND NOT EXISTS (SELECT 1 FROM orders WHERE id = order_id AND status = 'pending'))`, all, done).Error
}
