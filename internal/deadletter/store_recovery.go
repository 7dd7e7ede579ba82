package deadletter

import (
	"fmt"

	"gorm.io/gorm"
)

// findFingerprints gives those of the fingerprints whose bytes are stored. If their letter is not, restoreOrphans makes it.
func findFingerprints(db *gorm.DB, among []string) (stored []string, err error) {
	if err := db.Model(&storedRecord{}).Where("fingerprint IN ?", among).Pluck("fingerprint", &stored).Error; err != nil {
		return nil, fmt.Errorf("look for stored dead letters: %w", err)
	}
	return stored, nil
}

// findOpenOrderIDs counts a letter whose schema is withheld as its order's, since it may well be.
func findOpenOrderIDs(db *gorm.DB, among []string) (open []string, err error) {
	err = db.Model(&letter{}).Where("order_id IN ? AND state = ? AND ("+isOrderSQL+" OR cause = ?)", among, stateOpen, CauseWithheld).
		Distinct().Pluck("order_id", &open).Error
	if err != nil {
		return nil, fmt.Errorf("look for open dead letters: %w", err)
	}
	return open, nil
}

func makeAllDue(tx *gorm.DB) error {
	return tx.Exec("UPDATE dead_letters SET look_up_at = 0 WHERE state = ? AND look_up_at <> 0", stateOpen).Error
}
