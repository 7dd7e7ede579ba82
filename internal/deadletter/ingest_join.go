package deadletter

import (
	"fmt"
	"slices"

	"gorm.io/gorm"
)

// One order can reach the dead-letter topic many times: after a rewind, after a consumer group was deleted, or from
// a second producer. Every record gets a row, so that its bytes are kept and a redelivery is recognised. But an order
// must have one open letter. So each row has a join key, and a row whose key an older letter already has is marked as
// joined to that letter. A joined row appears in no list or total.

// joinAndHold takes rows that have just been given a join key. It joins each to the oldest letter with that key, if
// there is one, and holds the orders of the open rows. It returns how many rows were not joined.
// The caller must have called lockLetters.
func joinAndHold(tx *gorm.DB, rows []letter, hold HoldFunc) (int, error) {
	if len(rows) == 0 {
		return 0, nil
	}
	joined, err := joinToOldest(tx, rows)
	if err != nil {
		return 0, err
	}
	if err := passOnDoubt(tx, joined); err != nil {
		return 0, err
	}
	needsNoHold := func(l letter) bool { return l.State != stateOpen || l.Cause == CauseDeferred }
	if ids := workIDs(slices.DeleteFunc(slices.Clone(rows), needsNoHold)); len(ids) > 0 {
		if err := hold(tx, ids); err != nil {
			return 0, fmt.Errorf("hold the orders of dead letters: %w", err)
		}
	}
	return max(len(rows)-len(joined), 0), nil
}

// passOnDoubt copies the warnings of joined rows to the letters that they joined, which are all that an operator sees.
func passOnDoubt(tx *gorm.DB, joined []letter) error {
	var doubted []int64
	for _, l := range joined {
		if NeedsOperator(l.Cause) {
			if err := setCause(tx, l.JoinedTo, l.Cause, l.Error, true); err != nil {
				return err
			}
		} else if l.InDoubt {
			doubted = append(doubted, l.JoinedTo)
		}
	}
	return markInDoubt(tx, doubted)
}
