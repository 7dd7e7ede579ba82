package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
)

const jobPollInterval = time.Second

// runJobs gives every running job a goroutine, until ctx ends. Only the leader runs it, so that a job keeps to its
// rate. If two instances ran the same job, the guarded statements would still act on each letter once.
func (s *Service) runJobs(ctx context.Context) {
	var runners sync.WaitGroup
	defer runners.Wait()
	var active sync.Map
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
					s.runJob(ctx, id)
				})
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(backoff.UntilTick(jobPollInterval)):
		case <-s.jobStarted:
		}
	}
}

// runJob takes one job to its end, in steps. Each step reads the job from the database, so a job resumes after a
// crash and notices when it is cancelled.
func (s *Service) runJob(ctx context.Context, id int64) {
	replayer, discarder := s.newReplayer(), &discarder{Service: s}
	_ = backoff.Retry(ctx, s.log, fmt.Sprint("run dead-letter job ", id), func() error { // fails only when ctx has ended
		for {
			j, err := findJob(s.db.WithContext(ctx), id)
			if err != nil || j.State != jobRunning {
				return err
			}
			step := replayer.step
			if j.Action == actionDiscard {
				step = discarder.step
			}
			pause, err := step(ctx, j)
			if err != nil && !errors.Is(err, errConflict) {
				return err
			}
			if err := backoff.Sleep(ctx, max(pause, 0)); err != nil {
				return err
			}
		}
	})
}

// cancelJob ends a running job at a person's request.
func (s *Service) cancelJob(ctx context.Context, id int64, act action) (job, error) {
	act.Action, act.At = "stop_job", s.now()
	note := "cancelled by " + act.By + ": " + cmp.Or(act.Reason, "no reason given")
	return s.endJob(ctx, id, jobCancelled, note, act)
}

// endJob moves a running job to its final state. by is the action of the person who ends it, if one does.
func (s *Service) endJob(ctx context.Context, id int64, state, note string, by ...action) (j job, err error) {
	err = s.db.Write(ctx, func(tx *gorm.DB) (err error) {
		if j, err = markJobEnded(tx, id, state, note, s.now()); err != nil || state == jobDone && j.Failed == 0 {
			return err
		}
		for _, act := range by {
			if err := logJob(tx, j, act); err != nil {
				return err
			}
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
