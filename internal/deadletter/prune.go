package deadletter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/prune"
	"example.com/payonce/internal/recovery"
)

const (
	// oldLetterSQL keeps a letter that another record has joined lately, since that one is shown only through it.
	oldLetterSQL = `state <> 'open' AND closed_at < @cutoff AND dead_at < @cutoff AND NOT EXISTS (
		SELECT 1 FROM dead_letters AS later WHERE later.joined_to <> 0 AND later.joined_to = dead_letters.id AND later.closed_at >= @cutoff)`
	// oldJobSQL keeps a job that a letter still points to, unless that letter is as old.
	oldJobSQL = `ended_at <> 0 AND ended_at < @cutoff AND NOT EXISTS (
		SELECT 1 FROM dead_letters WHERE from_job <> 0 AND from_job = dead_letter_jobs.id AND (state = 'open' OR closed_at >= @cutoff))`
)

// NewPruning is the dead letters' part in `payonce prune`.
func NewPruning(ctx context.Context, db *database.DB) (prune.Letters, error) {
	return prune.Letters{Activity: activityLog, Prune: pruner{db}.prune}, db.CheckMigrated(ctx, migrationOwner, migrations)
}

type pruner struct{ db *database.DB }

func (p pruner) prune(ctx context.Context, cutoff time.Time, dryRun bool, kept func([]string) (map[string]bool, error)) (letters, jobs int64, err error) {
	old := map[string]any{"cutoff": millis.Of(cutoff)}
	for after := int64(0); ; {
		var page []letter
		if err := p.db.WithContext(ctx).Where("id > ?", after).Where(oldLetterSQL, old).Order("id").Limit(prune.PageSize).Find(&page).Error; err != nil {
			return letters, 0, fmt.Errorf("list the old dead letters: %w", err)
		}
		if len(page) == 0 {
			break
		}
		after = page[len(page)-1].ID
		orderIDs := make([]string, len(page))
		for i, l := range page {
			orderIDs[i] = l.workID() // of a refused record too, which may have been its order's only one
		}
		inUse, err := kept(orderIDs)
		page = slices.DeleteFunc(page, func(l letter) bool { return inUse[l.workID()] })
		if err == nil && !dryRun && len(page) > 0 {
			err = p.db.Write(ctx, func(tx *gorm.DB) error { return deleteLetters(tx, page, old) })
		}
		if err != nil {
			return letters, 0, fmt.Errorf("delete old dead letters: %w", err)
		}
		letters += int64(len(page))
	}

	if dryRun {
		err = p.db.WithContext(ctx).Table("dead_letter_jobs").Where(oldJobSQL, old).Count(&jobs).Error
	} else {
		err = p.db.Write(ctx, func(tx *gorm.DB) error {
			deleted := tx.Exec(`DELETE FROM dead_letter_jobs WHERE `+oldJobSQL, old)
			jobs = deleted.RowsAffected
			return deleted.Error
		})
	}
	return letters, jobs, err
}

// deleteLetters takes each letter's bytes with it, or restoreOrphans would make a new letter of them.
func deleteLetters(tx *gorm.DB, page []letter, old map[string]any) error {
	ids := make([]int64, len(page))
	for i, l := range page {
		ids[i] = l.ID
	}
	var still []int64
	if err := cmp.Or(lockLetters(tx), tx.Model(&letter{}).Where("id IN ?", ids).Where(oldLetterSQL, old).Pluck("id", &still).Error); err != nil {
		return err
	}
	for _, statement := range []string{
		`DELETE FROM dead_letter_records WHERE fingerprint IN (SELECT fingerprint FROM dead_letters WHERE id IN ?)`,
		`DELETE FROM dead_letter_actions WHERE letter_id IN ?`,
		`DELETE FROM dead_letters WHERE id IN ?`,
	} {
		if err := tx.Exec(statement, still).Error; err != nil {
			return err
		}
	}
	return nil
}

// prunedBefore is the ledger's horizon. The topic outlasts it, and a prune has checked that every record
// from before it was stored. So one that comes again, as after a rewind, must not become a new letter.
func (s *Service) prunedBefore(ctx context.Context) (millis.Time, error) {
	return recovery.Horizon(s.db.WithContext(ctx), "payment")
}

func writtenBefore(written time.Time, horizon millis.Time) bool {
	return !written.IsZero() && millis.Of(written) < horizon
}
