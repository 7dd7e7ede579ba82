package retry

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/text"
)

const (
	stepsPerSecond  = 10
	maxReplayStep   = 200     // letters in one SQL transaction
	maxStepBytes    = 8 << 20 // and their size
	maxDiscardStep  = 16      // calls to Work at once
	jobPollInterval = time.Second

	// A job stops once failureLimit of any failureWindow letters in a row have failed.
	failureLimit  = 20
	failureWindow = 25
)

// runJobs gives every running job a goroutine until ctx ends. It runs on the leading instance only, which keeps a job
// to its rate; that each letter is acted on once does not depend on it.
func (o *office) runJobs(ctx context.Context) {
	var runners sync.WaitGroup
	defer runners.Wait()
	var active sync.Map
	poll := time.NewTicker(jobPollInterval)
	defer poll.Stop()
	for {
		var ids []int64
		_ = backoff.Retry(ctx, o.log, "look for dead-letter jobs", func() error { // fails only when ctx has ended
			return o.db.WithContext(ctx).Model(&job{}).Where("state = ?", jobRunning).Pluck("id", &ids).Error
		})
		for _, id := range ids {
			if _, running := active.LoadOrStore(id, true); !running {
				runners.Go(func() {
					defer active.Delete(id)
					r := runner{office: o, id: id}
					_ = backoff.Retry(ctx, o.log, fmt.Sprint("run dead-letter job ", id), func() error { return r.run(ctx) })
				})
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
		case <-o.jobStarted:
		}
	}
}

// runner takes one job to its end, in steps. Each step starts from what the database says.
type runner struct {
	*office
	id          int64
	checkedAt   time.Time // when replays that came back were last counted
	failedTurns []int64   // of discards
	turn        int64
	singlyTo    int64 // replays up to this id go one to a step, since the database has refused one of them
}

func (r *runner) run(ctx context.Context) error {
	for {
		began := time.Now()
		j, err := findJob(r.db.WithContext(ctx), r.id)
		if err != nil || j.State != jobRunning {
			return err
		}
		count, err := r.step(ctx, j)
		if err != nil && !errors.Is(err, errTaken) {
			return err
		}
		pause := time.Duration(count)*time.Second/time.Duration(j.Rate) - time.Since(began)
		if count == 0 && j.Done+j.Failed < j.Total {
			pause = time.Second / stepsPerSecond
		}
		if err := backoff.Sleep(ctx, max(pause, 0)); err != nil {
			return err
		}
	}
}

// step acts on the job's next few letters and says how many they were.
func (r *runner) step(ctx context.Context, j job) (int, error) {
	act, size := r.replayStep, maxReplayStep
	if j.Action == actionDiscard {
		act, size = r.discardStep, maxDiscardStep
	}
	size = min(size, max(j.Rate/stepsPerSecond, 1), int(j.Total-j.Done-j.Failed))
	if j.AfterID < r.singlyTo {
		size = min(size, 1)
	}

	var next []letter
	err := r.candidates(r.db.WithContext(ctx), j).Where("id > ? AND id <= ?", j.AfterID, j.LastID).
		Select("id, size").Order("id").Limit(max(size, 0)).Find(&next).Error
	if err != nil {
		return 0, fmt.Errorf("choose the next dead letters: %w", err)
	}
	if len(next) == 0 {
		_, err := r.endJob(ctx, j.ID, jobDone, "")
		return 0, err
	}
	ids := idsWithinStep(next)
	if j.Action == actionReplay {
		if ids = ids[:r.pace.take(len(ids))]; len(ids) == 0 {
			return 0, nil
		}
	}
	return len(ids), act(ctx, j, ids)
}

// idsWithinStep names the first of the letters, up to about maxStepBytes.
func idsWithinStep(next []letter) (ids []int64) {
	for bytes := 0; len(ids) < len(next) && bytes < maxStepBytes; {
		l := next[len(ids)]
		ids, bytes = append(ids, l.ID), bytes+l.Size
	}
	return ids
}

func (r *runner) replayStep(ctx context.Context, j job, ids []int64) error {
	if time.Since(r.checkedAt) >= jobPollInterval {
		if err := r.stopIfComingBack(ctx, j); err != nil {
			return err
		}
		r.checkedAt = time.Now()
	}
	var sent []letter
	err := r.db.Write(ctx, func(tx *gorm.DB) (err error) {
		if sent, err = r.replayIn(tx, ids, j.who(), j.Done); err != nil {
			return err
		}
		moved := tx.Exec(`UPDATE dead_letter_jobs SET after_id = ?, done = done + ?, skipped = skipped + ?
			WHERE id = ? AND state = ? AND after_id = ?`, ids[len(ids)-1], len(sent), len(ids)-len(sent), j.ID, jobRunning, j.AfterID)
		if moved.Error == nil && moved.RowsAffected == 0 {
			return errTaken // the job was ended meanwhile, so the step is rolled back
		}
		return moved.Error
	})
	switch {
	case err == nil:
		r.replayed(len(sent))
	case database.Refused(err) && len(ids) > 1:
		r.singlyTo = ids[len(ids)-1]
		return nil
	case database.Refused(err):
		r.log.WarnContext(ctx, "the database refuses to replay a dead letter, which stays open", "id", ids[0], "error", err)
		return r.exec(ctx, "UPDATE dead_letter_jobs SET after_id = ?, failed = failed + 1 WHERE id = ? AND after_id = ?", ids[0], j.ID, j.AfterID)
	}
	return err
}

func (r *runner) stopIfComingBack(ctx context.Context, j job) error {
	var turns []int64
	err := r.db.WithContext(ctx).Model(&letter{}).Where("from_job = ? AND from_job <> 0 AND id > ?", j.ID, j.LastID).
		Where("cause <> ?", deadletter.CauseDeferred).Distinct().Order("from_turn").Pluck("from_turn", &turns).Error
	if err == nil && int64(len(turns)) != j.CameBack {
		err = r.exec(ctx, "UPDATE dead_letter_jobs SET came_back = ? WHERE id = ?", len(turns), j.ID)
	}
	if err != nil || !keepsFailing(turns) {
		return err
	}
	_, err = r.endJob(ctx, j.ID, jobStopped,
		fmt.Sprintf("%d of %d replays in a row came back as dead letters: fix their cause first", failureLimit, failureWindow))
	return err
}

func (r *runner) discardStep(ctx context.Context, j job, ids []int64) error {
	results := make([]error, len(ids))
	var calls sync.WaitGroup
	for i, id := range ids {
		calls.Go(func() { _, results[i] = r.discard(ctx, id, j.who()) })
	}
	calls.Wait()

	var failed, skipped int
	var lastFailure error
	for _, err := range results {
		r.turn++
		switch {
		case errors.Is(err, errTaken):
			skipped++
		case errors.Is(err, errNotEnded), errors.Is(err, errNeedsPerson), database.Refused(err):
			failed, lastFailure = failed+1, err
			r.failedTurns = append(r.failedTurns[max(len(r.failedTurns)-failureLimit-maxDiscardStep, 0):], r.turn)
		case err != nil:
			return err // our own database: the step is taken again
		}
	}
	err := r.exec(ctx, `UPDATE dead_letter_jobs SET after_id = ?, failed = failed + ?, skipped = skipped + ?
		WHERE id = ? AND after_id = ?`, ids[len(ids)-1], failed, skipped, j.ID, j.AfterID)
	if err == nil && lastFailure != nil && keepsFailing(r.failedTurns) {
		_, err = r.endJob(ctx, j.ID, jobStopped, text.Clean(
			fmt.Sprintf("%d of %d discards in a row failed; the last: %v", failureLimit, failureWindow, lastFailure), maxErrorBytes))
	}
	return err
}

// keepsFailing looks for a dense run among the ascending turns of a job's failures. A share of all turns would be slow
// to tell: replays come back only after the retry delays, and by then many more are on their way.
func keepsFailing(turns []int64) bool {
	for i := failureLimit - 1; i < len(turns); i++ {
		if turns[i]-turns[i-failureLimit+1] < failureWindow {
			return true
		}
	}
	return false
}
