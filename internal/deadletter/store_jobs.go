package deadletter

import (
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
)

// olderThanSQL is letter.olderThan for a query, with the argument @cutoff.
const olderThanSQL = "(dead_at < @cutoff OR (ordered_at <> 0 AND ordered_at < @cutoff))"

// candidates starts a query for the letters that a job may act on. An order from before cutoff is too old to replay.
func candidates(db *gorm.DB, j job, cutoff millis.Time) *gorm.DB {
	q := letters(db, stateOpen, j.Filter)
	if j.skipsOldOrders() {
		q = q.Where("NOT "+olderThanSQL, sql.Named("cutoff", cutoff))
	}
	// A letter whose cause or doubt has changed since the dry run was not shown by it, even if it matches now.
	if j.ShownAt != 0 && j.Filter.Cause != "" {
		q = q.Where("cause_changed_at < ?", j.ShownAt)
	}
	if j.ShownAt != 0 && j.Filter.InDoubt != nil {
		q = q.Where("doubt_changed_at < ?", j.ShownAt)
	}
	return q
}

// countCandidates adds up the candidates with ids up to upTo, and gives the highest id among them. If limit is not
// 0, it takes only the oldest so many.
func countCandidates(db *gorm.DB, j job, cutoff millis.Time, upTo int64, limit int) (sum counts, lastID int64, err error) {
	chosen := candidates(db, j, cutoff).Where("id <= ?", upTo).Select("id, cause, in_doubt, currency, amount, dead_at")
	if limit > 0 {
		chosen = chosen.Order("id").Limit(limit)
	}
	var rows []struct {
		Subtotal subtotal `gorm:"embedded"`
		LastID   int64
	}
	err = db.Table("(?) AS chosen", chosen).Select(subtotalColumns + ", max(id) AS last_id").
		Group("cause, in_doubt, currency").Scan(&rows).Error
	sum.Totals = []total{}
	for _, row := range rows {
		sum.add(row.Subtotal)
		lastID = max(lastID, row.LastID)
	}
	return sum, lastID, err
}

func countTooOld(db *gorm.DB, f filter, cutoff millis.Time) (count int64, err error) {
	err = letters(db, stateOpen, f).Where(olderThanSQL, sql.Named("cutoff", cutoff)).Count(&count).Error
	return count, err
}

// findNextCandidates gives the ids and sizes of the letters that a running job takes next.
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

// findReturnedTurns gives the turns of a job's replays that have become dead letters again, in ascending order.
func findReturnedTurns(db *gorm.DB, j job) (turns []int64, err error) {
	err = db.Model(&letter{}).Where("from_job = ? AND from_job <> 0 AND id > ?", j.ID, j.LastID).
		Where("cause <> ?", CauseDeferred).Distinct().Order("from_turn").Pluck("from_turn", &turns).Error
	return turns, err
}

func findJob(db *gorm.DB, id int64) (job, error) {
	var j job
	err := db.Take(&j, id).Error
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return j, fmt.Errorf("job %d: %w", id, errNotFound)
	}
	return j, err
}

// findJobs gives the running jobs, and then the latest others.
func findJobs(db *gorm.DB, limit int) ([]job, error) {
	jobs := []job{}
	err := db.Order("ended_at = 0 DESC, id DESC").Limit(limit).Find(&jobs).Error
	return jobs, err
}

func findRunningJobIDs(db *gorm.DB) (ids []int64, err error) {
	err = db.Model(&job{}).Where("state = ?", jobRunning).Pluck("id", &ids).Error
	return ids, err
}

// findEarlierJob gives the job that an earlier copy of a request started. If there is none, the job's ID is 0.
func findEarlierJob(tx *gorm.DB, req jobRequest, shown dryRun) (earlier job, err error) {
	q := tx.Order("id DESC").Limit(1)
	switch {
	case req.IdempotencyKey != "":
		q = q.Where("idempotency_key = ?", req.IdempotencyKey)
	case req.Plan != "":
		q = q.Where("plan = ?", req.Plan)
	default:
		// With neither, a request that is sent again looks exactly like a request for a second job. We take it for a
		// repeat, because that mistake touches fewer letters. It counts as new only if the caller has acknowledged
		// the first job and that job has ended, or has made a new dry run since it started.
		q = q.Where("request_hash = ? AND (state = ? OR (NOT acknowledged AND ended_at > ? - ?))",
			req.RequestHash, jobRunning, database.NowMillis(tx), repeatWindow.Milliseconds())
		if req.madeByCaller(shown) {
			q = q.Where("(started_at > ? OR plan = ?)", shown.ShownAt, shown.ID)
		}
	}
	if err := q.Find(&earlier).Error; err != nil {
		return earlier, fmt.Errorf("look for an earlier job: %w", err)
	}
	return earlier, nil
}

// insertJob stores a job and sets its ID.
func insertJob(tx *gorm.DB, j *job) error {
	if err := tx.Create(j).Error; err != nil {
		return fmt.Errorf("store the job: %w", err)
	}
	return nil
}

// advanceReplayJob moves a job past the letters of one step, of which sent were replayed. It fails with errConflict
// if the job has ended or moved on since j was read, which rolls the step back.
func advanceReplayJob(tx *gorm.DB, j job, ids []int64, sent int) error {
	moved := tx.Exec(`UPDATE dead_letter_jobs SET after_id = ?, done = done + ?, skipped = skipped + ?
		WHERE id = ? AND state = ? AND after_id = ?`, ids[len(ids)-1], sent, len(ids)-sent, j.ID, jobRunning, j.AfterID)
	if moved.Error == nil && moved.RowsAffected == 0 {
		return errConflict
	}
	return moved.Error
}

// advanceJob moves a job past lastID, and counts the letters up to there that it did not close. It does nothing if
// the job has moved on since j was read.
func advanceJob(tx *gorm.DB, j job, lastID int64, failed, skipped int) error {
	return tx.Exec(`UPDATE dead_letter_jobs SET after_id = ?, failed = failed + ?, skipped = skipped + ?
		WHERE id = ? AND after_id = ?`, lastID, failed, skipped, j.ID, j.AfterID).Error
}

// countDiscard counts one letter that a discard job has closed.
func countDiscard(tx *gorm.DB, jobID int64, foundPaid bool) error {
	paid := 0
	if foundPaid {
		paid = 1
	}
	return tx.Exec("UPDATE dead_letter_jobs SET done = done + 1, paid = paid + ? WHERE id = ?", paid, jobID).Error
}

func setCameBack(tx *gorm.DB, jobID int64, count int) error {
	return tx.Exec("UPDATE dead_letter_jobs SET came_back = ? WHERE id = ?", count, jobID).Error
}

func markAcknowledged(tx *gorm.DB, jobID int64) error {
	return tx.Exec("UPDATE dead_letter_jobs SET acknowledged = ? WHERE id = ?", true, jobID).Error
}

// markJobEnded moves a running job to a final state and returns it. It fails with errConflict if the job has already ended.
func markJobEnded(tx *gorm.DB, id int64, state, note string, now millis.Time) (job, error) {
	changes := map[string]any{"state": state, "note": note, "ended_at": now}
	if state == jobDone {
		changes["skipped"] = gorm.Expr("total - done - failed")
	}
	ended := tx.Model(&job{}).Where("id = ? AND state = ?", id, jobRunning).Updates(changes)
	if ended.Error != nil {
		return job{}, fmt.Errorf("end job %d: %w", id, ended.Error)
	}
	j, err := findJob(tx, id)
	if err == nil && ended.RowsAffected == 0 {
		return j, fmt.Errorf("job %d is already %s: %w", id, j.State, errConflict)
	}
	return j, err
}
