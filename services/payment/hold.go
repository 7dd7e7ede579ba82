package payment

import (
	"context"
	"fmt"
	"slices"

	"gorm.io/gorm"

	"example.com/payonce/internal/deadletter"
)

// A payment whose retries have run out is held: nothing charges it until an operator
// replays its dead letter. The hold is a mark in the ledger. A header could not do the
// job, because rewinding a consumer group brings back records with their old headers.

// idsPerStatement keeps a statement within SQLite's limit on values.
const idsPerStatement = 500

// heldError sends a record that meets the mark to the dead letters.
type heldError struct{ cause, lastAnswer string }

func (e *heldError) Error() string { return "held until its dead letter is replayed" + e.lastAnswer }

func (p payment) heldError() error {
	err := &heldError{cause: p.Hold}
	if last := p.setbacks().last(); last.Answer != "" {
		err.lastAnswer = "; its last attempt ended with: " + last.Answer
	}
	return err
}

// Hold marks the orders of dead letters that reached the store unmarked, as after a
// panic or from an older release. It leaves out an order that has been replayed: the
// letter may be a late copy, and the replay must still go through.
func Hold(tx *gorm.DB, orderIDs []string) error {
	return updateAll(tx, `UPDATE payments SET hold = '`+causeHeld+`' WHERE hold = '' AND NOT replayed`, orderIDs)
}

// Hold lets the dead-letter store call the package's Hold through its Work interface.
func (s *Service) Hold(tx *gorm.DB, orderIDs []string) error { return Hold(tx, orderIDs) }

// Release lifts the hold on orders, as part of the transaction that replays them.
func (s *Service) Release(tx *gorm.DB, orderIDs []string) error {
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

// Ended gives the outcome of each of the orders that is settled. It reads only the ledger.
func (s *Service) Ended(ctx context.Context, orderIDs []string) (map[string]deadletter.Outcome, error) {
	ended := map[string]deadletter.Outcome{}
	for ids := range slices.Chunk(orderIDs, idsPerStatement) {
		payments, err := read(s.deps.DB.WithContext(ctx), ids)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errLedger, err)
		}
		for id, p := range payments {
			if p.settled() {
				ended[id] = p.outcome()
			}
		}
	}
	return ended, nil
}
