package deadletter

import (
	"context"
	"fmt"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

// UpgradeOldLetters upgrades the letters that were stored before migration 00002, which have no join key and hold no order. Afterwards each
// order has one open letter, and is held. hold is [Work.Hold].
//
// Call it after [Migrate], before any consumer can charge such an order. A Service calls it again as it works,
// because an older process may still be storing letters during a rolling upgrade.
func UpgradeOldLetters(ctx context.Context, db *database.DB, hold HoldFunc) error {
	for {
		batch, err := findOldLetters(db.WithContext(ctx))
		if err != nil || len(batch) == 0 {
			return err
		}
		for i := range batch {
			if batch[i].JoinKey, err = joinKeyOfStored(db.WithContext(ctx), batch[i]); err != nil {
				return err
			}
		}
		err = db.Write(ctx, func(tx *gorm.DB) error {
			if err := lockLetters(tx); err != nil {
				return err
			}
			keyed, err := setJoinKeys(tx, batch)
			if err != nil {
				return err
			}
			_, err = joinAndHold(tx, keyed, hold)
			return err
		})
		if err != nil {
			return fmt.Errorf("upgrade the dead letters of an earlier release: %w", err)
		}
	}
}

func (s *Service) upgradeOldLetters(ctx context.Context) error {
	return UpgradeOldLetters(ctx, s.db, s.work.Hold)
}

func joinKeyOfStored(db *gorm.DB, l letter) (string, error) {
	if l.isOrder() {
		return orderKey(l), nil
	}
	rows, err := findStoredRecords(db, []letter{l})
	if err != nil {
		return "", err
	}
	if len(rows) == 0 { // an operator has deleted its bytes
		return l.Fingerprint, nil
	}
	raw, err := parseRecord([]byte(rows[0].Encoded))
	return refusedKey(l, raw.kafka()), err
}
