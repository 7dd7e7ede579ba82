package deadletter

import (
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
)

// insertDryRun stores a dry run, and deletes those that have expired.
func insertDryRun(tx *gorm.DB, d dryRun, now millis.Time) error {
	if err := tx.Where("shown_at < ?", now.Add(-dryRunLifetime)).Delete(&dryRun{}).Error; err != nil {
		return err
	}
	return tx.Create(&d).Error
}

// findDryRun gives the dry run that a request follows. If there is none, the dry run's ID is empty.
//
// A request can name its dry run as its plan. Otherwise it gets the latest unused one with the same action and
// filter. One under the caller's name comes first, then one from the caller's address, then anybody's.
func findDryRun(tx *gorm.DB, req jobRequest) (shown dryRun, err error) {
	latest := func() *gorm.DB {
		return tx.Where("filter_hash = ? AND shown_at >= ? - ?", req.filterHash, database.NowMillis(tx), dryRunLifetime.Milliseconds()).
			Order("shown_at DESC, newest_id DESC").Limit(1)
	}
	if req.Plan != "" {
		if err = latest().Where("id = ?", req.Plan).Find(&shown).Error; err == nil && shown.ID == "" {
			err = errUnknownPlan
		}
		return shown, err
	}
	for _, by := range []string{req.By, req.address} {
		if err = latest().Where("NOT used AND actor = ?", by).Find(&shown).Error; err != nil || shown.ID != "" {
			return shown, err
		}
	}
	err = latest().Where("NOT used").Find(&shown).Error
	return shown, err
}

// markDryRunUsed marks a dry run as used, along with the same operator's earlier ones for that action and filter.
func markDryRunUsed(tx *gorm.DB, d dryRun) error {
	return tx.Model(&dryRun{}).Where("filter_hash = ? AND actor = ? AND shown_at <= ?", d.FilterHash, d.By, d.ShownAt).
		Update("used", true).Error
}

func markDryRunUnused(tx *gorm.DB, id string) error {
	return tx.Model(&dryRun{}).Where("id = ?", id).Update("used", false).Error
}

// countNotShown counts the open letters that match a job's filter now, but that arrived after its dry run or matched only later.
func countNotShown(tx *gorm.DB, j job, shown dryRun) (count int64, err error) {
	late := tx.Where("id > ?", shown.NewestID)
	if shown.Filter.Until != 0 {
		late = late.Or("dead_at >= ?", shown.Filter.Until)
	}
	if shown.Filter.Cause != "" || j.Action == actionReplay {
		late = late.Or("cause_changed_at >= ?", shown.ShownAt)
	}
	if shown.Filter.InDoubt != nil {
		late = late.Or("doubt_changed_at >= ?", shown.ShownAt)
	}
	err = letters(tx, stateOpen, j.Filter).Where(late).Count(&count).Error
	return count, err
}
