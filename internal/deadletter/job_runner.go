package deadletter

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/text"
)

const (
	stepsPerSecond  = 10
	maxDiscardStep  = 16 // calls to Work at once
	jobPollInterval = time.Second

	// A job stops once failureLimit of any failureWindow letters in a row have failed.
	failureLimit  = 20
	failureWindow = 25
)

// runJobs gives every running job a goroutine, until ctx ends. Only the leader runs it, so that a job keeps to its
// rate. If two instances ran the same job, the guarded statements would still act on each letter once.
func (s *Service) runJobs(ctx context.Context) {
	var runners sync.WaitGroup
	defer runners.Wait()
	var active sync.Map
	poll := time.NewTicker(jobPollInterval)
	defer poll.Stop()
	for {
		var ids []int64
		_ = backoff.Retry(ctx, s.log, "look for dead-letter jobs", func() (err error) { // fails only when ctx has ended
			ids, err = findRunningJobIDs(s.db.WithContext(ctx))
			return err
		})
		for _, id := range ids {
			if _, running := active.LoadOrStore(id, true); !running {
				runners.Go(func() {
					defer active.Delete(id)
					r := runner{Service: s, id: id}
					_ = backoff.Retry(ctx, s.log, fmt.Sprint("run dead-letter job ", id), func() error { return r.run(ctx) })
				})
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
		case <-s.jobStarted:
		}
	}
}

// runner takes one job to its end, in steps. Each step reads the job from the database, so a job resumes after a
// crash and notices when it is cancelled.
type runner struct {
	*Service
	id int64

	// For replays:
	checkedAt    time.Time // when the replays that came back were last counted
	oneByOneUpTo int64     // the database has refused one of the letters up to this id, so each gets a step of its own

	// For discards:
	turn        int64   // how many this runner has tried
	failedTurns []int64 // the turns of the latest failures
}

func (r *runner) run(ctx context.Context) error {
	for {
		began := time.Now()
		j, err := findJob(r.db.WithContext(ctx), r.id)
		if err != nil || j.State != jobRunning {
			return err
		}
		count, err := r.step(ctx, j)
		if err != nil && !errors.Is(err, errConflict) {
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

// step acts on the job's next few letters, and returns how many they were.
func (r *runner) step(ctx context.Context, j job) (int, error) {
	act, size := r.replayStep, maxReplayStep
	if j.Action == actionDiscard {
		act, size = r.discardStep, maxDiscardStep
	}
	size = min(size, max(j.Rate/stepsPerSecond, 1), int(j.Total-j.Done-j.Failed))
	if j.AfterID < r.oneByOneUpTo {
		size = min(size, 1)
	}

	next, err := findNextCandidates(r.db.WithContext(ctx), j, r.replayCutoff(), max(size, 0))
	if err != nil {
		return 0, err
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
	if err := r.monitor.ErrNow(ctx); err != nil { // a restore can bring back a job that was stopped
		return 0, err
	}
	return len(ids), act(ctx, j, ids)
}

// replayStep replays letters and advances the job, in one transaction.
func (r *runner) replayStep(ctx context.Context, j job, ids []int64) error {
	if time.Since(r.checkedAt) >= jobPollInterval {
		if err := r.stopIfComingBack(ctx, j); err != nil {
			return err
		}
		r.checkedAt = time.Now()
	}
	var sent []letter
	err := r.db.Write(ctx, func(tx *gorm.DB) (err error) {
		if sent, err = r.queueReplays(tx, ids, j.letterAction(), j.Done); err != nil {
			return err
		}
		return advanceReplayJob(tx, j, ids, len(sent))
	})
	switch {
	case err == nil:
		r.afterReplays(len(sent))
	case database.Refused(err) && len(ids) > 1:
		r.oneByOneUpTo = ids[len(ids)-1]
		return nil
	case database.Refused(err):
		r.log.WarnContext(ctx, "the database refuses to replay a dead letter, which stays open", "id", ids[0], "error", err)
		return r.db.Write(ctx, func(tx *gorm.DB) error { return advanceJob(tx, j, ids[0], 1, 0) })
	}
	return err
}

// stopIfComingBack counts the job's replays that have become dead letters again, and stops the job if nearly all do.
func (r *runner) stopIfComingBack(ctx context.Context, j job) error {
	turns, err := findReturnedTurns(r.db.WithContext(ctx), j)
	if err == nil && int64(len(turns)) != j.CameBack {
		err = r.db.Write(ctx, func(tx *gorm.DB) error { return setCameBack(tx, j.ID, len(turns)) })
	}
	if err != nil || !keepsFailing(turns) {
		return err
	}
	_, err = r.endJob(ctx, j.ID, jobStopped,
		fmt.Sprintf("%d of %d replays in a row came back as dead letters: fix their cause first", failureLimit, failureWindow))
	return err
}

// discardStep discards letters in parallel, each in its own transactions, and then advances the job.
func (r *runner) discardStep(ctx context.Context, j job, ids []int64) error {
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
//
// The share of failures in the whole job would react too late. A replay comes back only after the retry delays, and by
// then the job has sent many more, which have not had time to fail.
func keepsFailing(turns []int64) bool {
	for i := failureLimit - 1; i < len(turns); i++ {
		if turns[i]-turns[i-failureLimit+1] < failureWindow {
			return true
		}
	}
	return false
}

// endJob moves a running job to its final state.
func (s *Service) endJob(ctx context.Context, id int64, state, note string) (j job, err error) {
	err = s.db.Write(ctx, func(tx *gorm.DB) (err error) {
		if j, err = markJobEnded(tx, id, state, note, s.now()); err != nil || state == jobDone && j.Failed == 0 {
			return err
		}
		// The job has left letters open. If the operator runs it again, its dry run must still keep newer letters out.
		return markDryRunUnused(tx, j.Plan)
	})
	if err != nil {
		return j, err
	}
	s.log.Info("dead-letter job ended", "job", id, "state", state, "done", j.Done, "note", note)
	return j, nil
}
