package deadletter

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/text"
)

const (
	maxDiscardStep = 16 // calls to Work at once

	// A discard job stops once failureLimit of any failureWindow letters in a row have failed.
	failureLimit  = 20
	failureWindow = 25
)

// discarder takes the steps of a discard job, oldest letter first.
type discarder struct {
	*Service
	turn        int64   // how many letters it has tried
	failedTurns []int64 // the turns of the latest failures
}

// step discards the job's next few letters, or ends the job.
func (r *discarder) step(ctx context.Context, j job) (pause time.Duration, err error) {
	began := time.Now()
	size := min(maxDiscardStep, j.stepSize(), int(j.Total-j.Done-j.Failed))
	next, err := findNextCandidates(r.db.WithContext(ctx), j, r.replayCutoff(), max(size, 0))
	if err != nil {
		return 0, err
	}
	if len(next) == 0 {
		_, err := r.endJob(ctx, j.ID, jobDone, "")
		return 0, err
	}
	if err := r.monitor.ErrNow(ctx); err != nil { // a restore can bring back a job that was stopped
		return 0, err
	}
	ids := idsWithinStep(next)
	err = r.discardAll(ctx, j, ids)
	return j.timeFor(len(ids)) - time.Since(began), err
}

// discardAll discards letters in parallel, each in its own transactions, and then advances the job.
func (r *discarder) discardAll(ctx context.Context, j job, ids []int64) error {
	results := make([]error, len(ids))
	var calls sync.WaitGroup
	for i, id := range ids {
		calls.Go(func() { _, results[i] = r.discard(ctx, id, j.letterAction()) })
	}
	calls.Wait()

	var failed, skipped int
	var lastFailure error
	for _, err := range results {
		r.turn++
		switch {
		case errors.Is(err, errConflict):
			skipped++
		case errors.Is(err, errNotEnded), errors.Is(err, errNeedsOperator), database.Refused(err):
			failed, lastFailure = failed+1, err
			r.failedTurns = append(r.failedTurns[max(len(r.failedTurns)-failureLimit-maxDiscardStep, 0):], r.turn)
		case err != nil:
			return err // our own database is unavailable, so the step is taken again
		}
	}
	err := r.db.Write(ctx, func(tx *gorm.DB) error { return advanceJob(tx, j, ids[len(ids)-1], failed, skipped) })
	if err == nil && lastFailure != nil && keepsFailing(r.failedTurns) {
		_, err = r.endJob(ctx, j.ID, jobStopped, text.Clean(
			fmt.Sprintf("%d of %d discards in a row failed; the last: %v", failureLimit, failureWindow, lastFailure), maxErrorBytes))
	}
	return err
}

// keepsFailing reports whether failureLimit of any failureWindow turns in a row have failed. It takes the turns of
// the failures, in ascending order.
func keepsFailing(turns []int64) bool {
	for i := failureLimit - 1; i < len(turns); i++ {
		if turns[i]-turns[i-failureLimit+1] < failureWindow {
			return true
		}
	}
	return false
}
