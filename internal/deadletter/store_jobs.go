package deadletter

import (
	"errors"
	"fmt"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
)

// runningSQL matches a running job, under either of its stored states.
const runningSQL = "ended_at = 0"

func findJob(db *gorm.DB, id int64) (job, error) {
	var j job
	err := db.Take(&j, id).Error
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return j, fmt.Errorf("job %d: %w", id, errNotFound)
	}
	return j, err
}

// findJobs gives the running jobs and then the others, each newest first. It starts behind after, if that is set.
func findJobs(db *gorm.DB, after jobCursor, limit int) ([]job, error) {
	switch {
	case after.running:
		db = db.Where("id < ? OR NOT "+runningSQL, after.id)
	case after.id != 0:
		db = db.Where("id < ? AND NOT "+runningSQL, after.id)
	}
	jobs := []job{}
	err := db.Order(runningSQL + " DESC, id DESC").Limit(limit).Find(&jobs).Error
	return jobs, err
}

func findRunningJobIDs(db *gorm.DB) (ids []int64, err error) {
	err = db.Model(&job{}).Where(runningSQL).Pluck("id", &ids).Error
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
		q = q.Where("request_hash = ? AND ("+runningSQL+" OR (NOT acknowledged AND ended_at > ? - ?))",
			req.RequestHash, database.NowMillis(tx), repeatWindow.Milliseconds())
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
	row := *j
	if j.State == jobRunning && (j.Action == actionReplay || j.Filter.FromJob != 0) {
		row.State = jobRunningNewer
	}
	if err := tx.Create(&row).Error; err != nil {
		return fmt.Errorf("store the job: %w", err)
	}
	j.ID = row.ID
	return nil
}

// advanceReplayJob counts the letters of one step, and takes their credit. It fails with errConflict if the job has
// ended or moved on since j was read, which rolls the step back.
func advanceReplayJob(tx *gorm.DB, j job, sent, skipped int) error {
	moved := tx.Exec(`UPDATE dead_letter_jobs SET done = done + ?, credit = credit - ?, skipped = skipped + ?, note = ''
		WHERE id = ? AND done = ? AND `+runningSQL, sent, sent, skipped, j.ID, j.Done)
	if moved.Error == nil && moved.RowsAffected == 0 {
		return errConflict
	}
	return moved.Error
}

// advanceJob moves a discard job past lastID, and counts the letters up to there that it did not close. It does nothing if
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

func setFailed(tx *gorm.DB, jobID int64, failed int) error {
	return tx.Exec("UPDATE dead_letter_jobs SET failed = ? WHERE id = ?", failed, jobID).Error
}

// setRestSkipped is for a replay job that has no more letters to send. Those that it did not get to were taken by others.
func setRestSkipped(tx *gorm.DB, jobID int64, failed int) error {
	return tx.Exec("UPDATE dead_letter_jobs SET failed = ?, skipped = total - done - ? WHERE id = ?", failed, failed, jobID).Error
}

func setNote(tx *gorm.DB, jobID int64, note string) error {
	return tx.Exec("UPDATE dead_letter_jobs SET note = ? WHERE id = ? AND "+runningSQL, note, jobID).Error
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
	ended := tx.Model(&job{}).Where("id = ? AND "+runningSQL, id).Updates(changes)
	if ended.Error != nil {
		return job{}, fmt.Errorf("end job %d: %w", id, ended.Error)
	}
	j, err := findJob(tx, id)
	if err == nil && ended.RowsAffected == 0 {
		return j, fmt.Errorf("job %d is already %s: %w", id, j.State, errConflict)
	}
	return j, err
}
