package deadletter

import (
	"fmt"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

// findFingerprints gives those of the fingerprints whose bytes are stored. If their letter is not, restoreOrphans makes it.
func findFingerprints(db *gorm.DB, among []string) (stored []string, err error) {
	if err := db.Model(&storedRecord{}).Where("fingerprint IN ?", among).Pluck("fingerprint", &stored).Error; err != nil {
		return nil, fmt.Errorf("look for stored dead letters: %w", err)
	}
	return stored, nil
}

// findOpenByOrderID has an entry for each id that a letter bears. It counts a letter whose schema
// is withheld as its order's, since it may well be.
func findOpenByOrderID(db *gorm.DB, among []string) (map[string]bool, error) {
	open := map[string]bool{}
	var id string
	var isOpen bool
	query := db.Raw("SELECT DISTINCT order_id, state = ? AND ("+isOrderSQL+" OR cause = ?) FROM dead_letters WHERE order_id IN ?", stateOpen, CauseWithheld, among)
	if err := database.Each(query, func() { open[id] = open[id] || isOpen }, &id, &isOpen); err != nil {
		return nil, fmt.Errorf("look for open dead letters: %w", err)
	}
	return open, nil
}

func makeAllDue(tx *gorm.DB) error {
	return tx.Exec("UPDATE dead_letters SET look_up_at = 0 WHERE state = ? AND look_up_at <> 0", stateOpen).Error
}
