package deadletter

import (
	"database/sql"
	"fmt"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
)

const (
	// olderThanSQL is letter.olderThan for a query, with the argument @cutoff.
	olderThanSQL = "(dead_at < @cutoff OR (ordered_at <> 0 AND ordered_at < @cutoff))"
	// bouncesSQL matches the letters that a replay sends straight back for as long as their cause lasts.
	bouncesSQL = "(NOT " + isOrderSQL + " OR cause IN ('" + CauseChargedElsewhere + "', '" + CauseUnknownIntent + "', '" + CauseUnknownCharge + "'))"
)

// candidates starts a query for the letters that a job may act on. An order from before cutoff is too old to replay.
func candidates(db *gorm.DB, j job, cutoff millis.Time) *gorm.DB {
	q := letters(db, stateOpen, j.Filter)
	if j.skipsOldOrders() {
		q = q.Where("NOT "+olderThanSQL, sql.Named("cutoff", cutoff))
	}
	if j.skipsUndecodable() {
		q = q.Where("NOT " + bouncesSQL)
	}
	// A letter whose cause or doubt has changed since the dry run was not shown by it, even if it matches now.
	if j.ShownAt != 0 && (j.Filter.Cause != "" || j.Action == actionReplay) {
		q = q.Where("cause_changed_at < ?", j.ShownAt)
	}
	if j.ShownAt != 0 && j.Filter.InDoubt != nil {
		q = q.Where("doubt_changed_at < ?", j.ShownAt)
	}
	return q
}

// countCandidates sets a job's Total, Totals, NoOrder and LastID from its candidates with ids up to upTo. If limit is
// not 0, it takes only the oldest so many.
func countCandidates(db *gorm.DB, j *job, cutoff millis.Time, upTo int64, limit int) error {
	chosen := candidates(db, *j, cutoff).Where("id <= ?", upTo).Select("id, in_doubt, currency, amount, " + isOrderSQL + " AS is_order")
	if limit > 0 {
		chosen = chosen.Order("id").Limit(limit)
	}
	var rows []struct {
		Subtotal        subtotal `gorm:"embedded"`
		LastID, NoOrder int64
	}
	err := db.Table("(?) AS chosen", chosen).Select(`in_doubt, currency, count(*) AS count, CAST(sum(amount) AS bigint) AS amount,
		max(id) AS last_id, count(*) FILTER (WHERE NOT is_order) AS no_order`).Group("in_doubt, currency").Scan(&rows).Error
	sum := counts{Totals: []total{}}
	for _, row := range rows {
		sum.add(row.Subtotal)
		j.LastID = max(j.LastID, row.LastID)
		if j.Action == actionDiscard {
			j.NoOrder += row.NoOrder
		}
	}
	j.Total, j.Totals = sum.Count, sum.Totals
	return err
}

// countLeftOut sets a replay job's Undecodable and TooOld. A letter that is both counts as the first.
func countLeftOut(db *gorm.DB, j *job, cutoff millis.Time) error {
	bounces, old := "false", "false"
	if j.skipsUndecodable() {
		bounces = bouncesSQL
	}
	if j.skipsOldOrders() {
		old = olderThanSQL
	}
	flags := letters(db, stateOpen, j.Filter).Select("?", clause.NamedExpr{SQL: bounces + " AS bounces, " + old + " AS too_old", Vars: []any{sql.Named("cutoff", cutoff)}})
	query := db.Raw("SELECT count(*) FILTER (WHERE bounces), count(*) FILTER (WHERE too_old AND NOT bounces) FROM (?) AS flags", flags)
	return database.Each(query, func() {}, &j.Undecodable, &j.TooOld)
}

// drawCandidates gives the ids of a random sample of the letters that a replay job has yet to send.
func drawCandidates(db *gorm.DB, j job, cutoff, now millis.Time, limit int) (ids []int64, err error) {
	err = candidates(db, j, cutoff).Where("id <= ? AND claimed_until < ?", j.LastID, now).Order("random()").Limit(limit).Pluck("id", &ids).Error
	if err != nil {
		return nil, fmt.Errorf("choose the next dead letters: %w", err)
	}
	return ids, nil
}

// findCandidatesAmong gives the ids and sizes of those of the letters that a job may still act on.
func findCandidatesAmong(db *gorm.DB, j job, cutoff millis.Time, ids []int64) (next []letter, err error) {
	if err := candidates(db, j, cutoff).Where("id IN ?", ids).Select("id, size").Find(&next).Error; err != nil {
		return nil, fmt.Errorf("check the next dead letters: %w", err)
	}
	return next, nil
}

// findNextCandidates gives the ids and sizes of the letters that a discard job takes next.
func findNextCandidates(db *gorm.DB, j job, cutoff millis.Time, limit int) (next []letter, err error) {
	err = candidates(db, j, cutoff).Where("id > ? AND id <= ?", j.AfterID, j.LastID).
		Select("id, size").Order("id").Limit(limit).Find(&next).Error
	if err != nil {
		return nil, fmt.Errorf("choose the next dead letters: %w", err)
	}
	return next, nil
}

func findNewestLetterID(db *gorm.DB) (id int64, err error) {
	err = db.Model(&letter{}).Select("coalesce(max(id), 0)").Scan(&id).Error
	return id, err
}
