package deadletter

import (
	"fmt"

	"gorm.io/gorm"

	"example.com/payonce/internal/millis"
)

// These queries find the letters that the leader works on without being asked: the reconciler's, and the deferred replays.

// findUnclaimedOrders gives the next open letters of orders, above the id after.
func findUnclaimedOrders(db *gorm.DB, now millis.Time, after int64) (batch []letter, err error) {
	err = unclaimed(db, now).Where("id > ? AND "+isOrderSQL, after).Order("id").Limit(rowsPerStatement).Find(&batch).Error
	if err != nil {
		return nil, fmt.Errorf("list open dead letters: %w", err)
	}
	return batch, nil
}

// findUncertain gives the next letters whose money may have moved, above the id after. They are those in doubt that
// are due, and those with an expired claim: its action crashed or gave up, perhaps after its call reached the provider.
func findUncertain(db *gorm.DB, now millis.Time, after int64, limit int) (batch []letter, err error) {
	err = unclaimed(db, now).Where("id > ? AND (claim <> '' OR in_doubt AND look_up_at <= ?)", after, now).
		Where("(NOT unrelated OR cause IN (?, ?))", CauseUndecodable, CauseWithheld).
		Order("id").Limit(limit).Find(&batch).Error
	if err != nil {
		return nil, fmt.Errorf("list dead letters in doubt: %w", err)
	}
	return batch, nil
}

// findOthersDue gives the letters of orders that are not uncertain and were due before a time, the most overdue first.
func findOthersDue(db *gorm.DB, now, dueBefore millis.Time, limit int) (batch []letter, err error) {
	err = unclaimed(db, now).Where("look_up_at < ? AND NOT (in_doubt OR claim <> '') AND "+isOrderSQL, dueBefore).
		Where("cause <> ?", CauseDeferred). // it is about to be replayed, and the replay asks the provider
		Order("look_up_at, id").Limit(limit).Find(&batch).Error
	if err != nil {
		return nil, fmt.Errorf("list dead letters to look up: %w", err)
	}
	return batch, nil
}

func setLookUpAt(tx *gorm.DB, id int64, due millis.Time) error {
	return tx.Exec("UPDATE dead_letters SET look_up_at = ? WHERE id = ?", due, id).Error
}

// findDeferred gives the ids and sizes of the oldest deferred letters, and the id of the newest one.
func findDeferred(db *gorm.DB, now millis.Time, limit int) (oldest []letter, newestID int64, err error) {
	deferred := func() *gorm.DB { return unclaimed(db, now).Where("cause = ?", CauseDeferred) }
	if err := deferred().Select("coalesce(max(id), 0)").Scan(&newestID).Error; err != nil {
		return nil, 0, fmt.Errorf("look for deferred replays: %w", err)
	}
	if newestID == 0 {
		return nil, 0, nil
	}
	if err := deferred().Where("id <= ?", newestID).Select("id, size").Order("id").Limit(limit).Find(&oldest).Error; err != nil {
		return nil, 0, fmt.Errorf("list deferred replays: %w", err)
	}
	return oldest, newestID, nil
}
