package payment

import (
	"cmp"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/schemas"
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

// announceLetters gives the phase dead_letter to those of the payments that are held, and takes it from those that no longer are.
func (l *ledger) announceLetters(tx *gorm.DB, orderIDs []string) error {
	for ids := range slices.Chunk(orderIDs, idsPerStatement) {
		now := l.now()
		var changed []payment
		err := tx.Raw(`UPDATE payments SET phase = CASE WHEN hold = '' THEN '' ELSE 'dead_letter' END
			WHERE status = 'pending' AND phase = CASE WHEN hold = '' THEN 'dead_letter' ELSE '' END AND order_id IN ?
			RETURNING ?`, ids, database.ColumnsOf(payment{})).Scan(&changed).Error
		if err == nil && len(changed) > 0 {
			// One amendIn for each would make a bulk replay several statements a letter.
			var events []schemas.PaymentEvent
			for _, p := range changed {
				events = append(events, *(&aggregate{payment: p, now: now}).announce(schemas.EventPhaseChanged))
			}
			err = cmp.Or(l.enqueueEvents(tx, events), tx.Exec(`UPDATE payments SET sequence = new.sequence FROM ? AS new WHERE payments.order_id = new.order_id`,
				database.Rows(events,
					database.Text("order_id", func(e schemas.PaymentEvent) string { return e.OrderID }),
					database.Int64("sequence", func(e schemas.PaymentEvent) int64 { return e.Sequence }),
				)).Error)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", errLedger, err)
		}
	}
	return nil
}
