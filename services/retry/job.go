package retry

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"example.com/payonce/internal/millis"
)

const maxRunningJobs = 8

const (
	jobRunning   = "running"
	jobDone      = "done"
	jobCancelled = "cancelled"
	jobStopped   = "stopped" // by itself; Note says why
	jobDryRun    = "dry_run" // never stored
)

// job is a bulk replay or discard. It lives in the database, so it outlasts its caller and any crash.
type job struct {
	ID       int64  `json:"id,string,omitempty"`
	Action   string `json:"action"`
	State    string `json:"state"`
	Note     string `json:"note,omitempty"`
	Filter   filter `json:"filter" gorm:"column:criteria;serializer:json"`
	Rate     int    `json:"rate"`
	By       string `json:"by" gorm:"column:actor"`
	Reason   string `json:"reason"`
	AllowOld bool   `json:"allow_old"`

	Total    int64   `json:"total"`
	Totals   []total `json:"totals" gorm:"serializer:json"`
	TooOld   int64   `json:"too_old"`   // matched, but left out for want of AllowOld
	NotShown int64   `json:"not_shown"` // matched, but left out because they came, or came to match, after the dry run
	Done     int64   `json:"done"`
	Skipped  int64   `json:"skipped"`   // somebody else got there first
	Failed   int64   `json:"failed"`    // discards that left their letter open
	Paid     int64   `json:"paid"`      // discards that found their payment paid
	CameBack int64   `json:"came_back"` // replays that were dead letters again while the job ran

	StartedAt millis.Time `json:"started_at"`
	EndedAt   millis.Time `json:"ended_at,omitzero"`

	// The job works through the ids above AfterID, up to LastID. LastID is fixed at the start, and a replay that comes
	// back is a new letter with a higher id, so a job cannot chase its own tail.
	AfterID int64 `json:"-"`
	LastID  int64 `json:"-"`

	Plan    string      `json:"plan,omitempty"` // names a dry run
	ShownAt millis.Time `json:"-"`              // when the dry run was made; without one, when the job began

	// These tell a request that is sent again from one for another job.
	IdempotencyKey string `json:"-"`
	RequestHash    string `json:"-"`
	Acknowledged   bool   `json:"-"`
	Repeated       bool   `json:"repeated,omitempty" gorm:"-"` // in the answer to such a request
}

func (job) TableName() string { return "dead_letter_jobs" }

func (j job) who() action {
	return action{By: j.By, Reason: j.Reason, AllowOld: j.AllowOld, JobID: j.ID}
}

func (j job) sparesOld() bool { return j.Action == actionReplay && !j.AllowOld }

// candidates starts a query for the letters that a job may act on.
func (o *office) candidates(db *gorm.DB, j job) *gorm.DB {
	q := letters(db, stateOpen, j.Filter)
	if j.sparesOld() {
		q = q.Where("NOT "+olderThanSQL, sql.Named("cutoff", o.replayCutoff()))
	}
	// A letter that has come to match the filter since it was shown is not one of those shown.
	if j.ShownAt != 0 && j.Filter.Cause != "" {
		q = q.Where("cause_changed_at < ?", j.ShownAt)
	}
	if j.ShownAt != 0 && j.Filter.InDoubt != nil {
		q = q.Where("doubt_changed_at < ?", j.ShownAt)
	}
	return q
}

// plan fixes the letters that a job covers: the oldest that match, with ids up to upTo, and limit at most if that is not 0.
func (o *office) plan(db *gorm.DB, j job, upTo int64, limit int) (job, error) {
	chosen := o.candidates(db, j).Where("id <= ?", upTo).Select("id, cause, in_doubt, currency, amount, dead_at")
	if limit > 0 {
		chosen = chosen.Order("id").Limit(limit)
	}
	var rows []struct {
		Slice  slice `gorm:"embedded"`
		LastID int64
	}
	err := db.Table("(?) AS chosen", chosen).Select(sliceColumns + ", max(id) AS last_id").
		Group("cause, in_doubt, currency").Scan(&rows).Error
	if err == nil && j.sparesOld() {
		err = letters(db, stateOpen, j.Filter).Where(olderThanSQL, sql.Named("cutoff", o.replayCutoff())).Count(&j.TooOld).Error
	}
	if err != nil {
		return j, fmt.Errorf("choose dead letters: %w", err)
	}
	sum := tally{Totals: []total{}}
	for _, row := range rows {
		sum.add(row.Slice)
		j.LastID = max(j.LastID, row.LastID)
	}
	j.Total, j.Totals, j.StartedAt = sum.Count, sum.Totals, o.now()
	return j, nil
}

func findJob(db *gorm.DB, id int64) (job, error) {
	var j job
	err := db.Take(&j, id).Error
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return j, fmt.Errorf("job %d: %w", id, errNotFound)
	}
	return j, err
}

// endJob moves a running job to its final state.
func (o *office) endJob(ctx context.Context, id int64, state, note string) (job, error) {
	changes := map[string]any{"state": state, "note": note, "ended_at": o.now()}
	if state == jobDone {
		changes["skipped"] = gorm.Expr("total - done - failed")
	}
	var j job
	err := o.db.Write(ctx, func(tx *gorm.DB) (err error) {
		ended := tx.Model(&job{}).Where("id = ? AND state = ?", id, jobRunning).Updates(changes)
		if ended.Error != nil {
			return fmt.Errorf("end job %d: %w", id, ended.Error)
		}
		if j, err = findJob(tx, id); err == nil && ended.RowsAffected == 0 {
			return fmt.Errorf("job %d is already %s: %w", id, j.State, errTaken)
		}
		if err != nil || state == jobDone && j.Failed == 0 {
			return err
		}
		// The job has left letters open. When the operator runs it again, its dry run must still keep newer letters out.
		return tx.Model(&dryRun{}).Where("id = ?", j.Plan).Update("used", false).Error
	})
	if err != nil {
		return j, err
	}
	o.log.Info("dead-letter job ended", "job", id, "state", state, "done", j.Done, "note", note)
	return j, nil
}
