package payment

import (
	"fmt"
	"slices"

	"gorm.io/gorm"
)

// A payment whose retries have run out is held: nothing charges it until an operator
// replays its dead letter. The hold is a mark in the ledger. A header could not do the
// job, because rewinding a consumer group brings back records with their old headers.

// idsPerStatement keeps a statement within SQLite's limit on values.
const idsPerStatement = 500

const holdAllSQL = `UPDATE payments SET hold = '` + causeHeld + `' WHERE hold = ''`

// Hold is the fallback for a dead letter whose order is not held yet. As a rule the last attempt has
// held it, in failure.go. It leaves out an order that has been replayed: the
// letter may be a late copy, and the replay must still go through.
func Hold(tx *gorm.DB, orderIDs []string) error {
	return updateAll(tx, holdAllSQL+` AND NOT replayed`, orderIDs)
}

func release(tx *gorm.DB, orderIDs []string) error {
	return updateAll(tx, `UPDATE payments SET hold = '', replayed = true WHERE true`, orderIDs)
}

func updateAll(tx *gorm.DB, statement string, orderIDs []string) error {
	for ids := range slices.Chunk(orderIDs, idsPerStatement) {
		if err := tx.Exec(statement+` AND status = 'pending' AND order_id IN ?`, ids).Error; err != nil {
			return fmt.Errorf("%w: %w", errLedger, err)
		}
	}
	return nil
}
