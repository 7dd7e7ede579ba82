package deadletter

import (
	"context"
	"crypto/rand"
	"fmt"

	"gorm.io/gorm"
)

// previewJob answers a dry run. It says which letters the job would cover, and remembers that for the job that follows.
func (s *Service) previewJob(ctx context.Context, req jobRequest) (job, error) {
	db := s.db.WithContext(ctx)
	req.ShownAt = s.now()
	newest, err := findNewestLetterID(db)
	if err != nil {
		return job{}, err
	}
	j, err := s.chooseLetters(db, req, newest)
	if err != nil {
		return j, err
	}
	j.State, j.Plan = jobDryRun, rand.Text()
	shown := dryRun{
		ID: j.Plan, FilterHash: req.filterHash, Filter: j.Filter, By: j.By, AllowOld: j.AllowOld, AtMost: req.limit,
		NewestID: newest, LastID: j.LastID, ShownAt: j.ShownAt,
	}
	return j, s.db.Write(ctx, func(tx *gorm.DB) error { return insertDryRun(tx, shown, s.now()) })
}

// startJob stores a job for the leader to run. If the request is a repeat, it returns the job that was started before.
func (s *Service) startJob(ctx context.Context, req jobRequest) (j job, err error) {
	err = s.db.Write(ctx, func(tx *gorm.DB) error {
		if err := lockLetters(tx); err != nil {
			return err
		}
		shown, err := findDryRun(tx, req)
		if err != nil {
			return err
		}
		if j, err = findEarlierJob(tx, req, shown); err != nil {
			return err
		}
		if j.ID == 0 {
			j, err = s.createJob(tx, req, shown)
			return err
		}
		if req.IdempotencyKey != "" && j.RequestHash != req.RequestHash {
			return fmt.Errorf("%w, which started job %d", errKeyReused, j.ID)
		}
		j.Repeated = true
		return nil
	})
	if err != nil || j.Repeated {
		return j, err
	}
	s.log.Info("dead-letter job started", "job", j.ID, "action", j.Action, "letters", j.Total, "by", j.By, "reason", j.Reason)
	select {
	case s.jobStarted <- struct{}{}:
	default:
	}
	return j, nil
}

// createJob stores a new job. shown is the dry run that it follows, or has no ID.
func (s *Service) createJob(tx *gorm.DB, req jobRequest, shown dryRun) (job, error) {
	running, err := findRunningJobIDs(tx)
	if err != nil {
		return job{}, fmt.Errorf("count running jobs: %w", err)
	}
	if len(running) >= maxRunningJobs {
		return job{}, fmt.Errorf("%w: %d is the limit; wait for one or cancel it", errTooManyJobs, maxRunningJobs)
	}
	req.ShownAt = s.now()
	upTo, err := findNewestLetterID(tx)
	if err == nil && shown.ID != "" {
		upTo, err = followDryRun(tx, &req, shown)
	}
	if err != nil {
		return job{}, err
	}
	j, err := s.chooseLetters(tx, req, upTo)
	if err != nil {
		return j, err
	}
	j.State, j.Credit = jobRunning, firstCredit
	if j.Total == 0 {
		j.State, j.EndedAt = jobDone, j.StartedAt
	}
	if err := insertJob(tx, &j); err != nil {
		return j, err
	}
	if err := logJob(tx, j, action{Action: "bulk_" + j.Action, By: j.By, Reason: j.Reason, At: j.StartedAt}); err != nil {
		return j, err
	}
	// An operator may try the first few letters with a limit, and then start a job for the rest. That second job must
	// follow the same dry run, so it is not used up yet.
	firstFew := req.limit > 0 && j.Total == int64(req.limit) && j.LastID < shown.LastID
	if shown.ID == "" || firstFew {
		return j, nil
	}
	return j, markDryRunUsed(tx, shown)
}

// followDryRun narrows a request to what its dry run showed, and returns the highest id that the job may take.
func followDryRun(tx *gorm.DB, req *jobRequest, shown dryRun) (upTo int64, err error) {
	upTo = shown.NewestID
	// Some of the letters shown may have been closed since. The job must not fill up its limit with the next ones,
	// which were not shown.
	if req.AllowOld == shown.AllowOld && (req.Plan != "" || req.limit > 0 && req.limit <= shown.AtMost) {
		upTo = shown.LastID
	}
	if req.NotShown, err = countNotShown(tx, req.job, shown); err != nil {
		return 0, err
	}
	// If somebody else made the dry run hours ago, its "since 2h" reaches further back than this caller has asked for.
	// So the caller's own time applies.
	if req.Plan == "" && shown.By != req.By {
		shown.Filter.Since = req.Filter.Since
	}
	req.Plan, req.Filter, req.ShownAt = shown.ID, shown.Filter, shown.ShownAt
	return upTo, nil
}

// chooseLetters fixes the letters that a job covers: the oldest that match, with ids up to upTo, within the request's limit.
func (s *Service) chooseLetters(db *gorm.DB, req jobRequest, upTo int64) (job, error) {
	j := req.job
	err := countCandidates(db, &j, s.replayCutoff(), upTo, req.limit)
	if err == nil && j.Action == actionReplay {
		err = countLeftOut(db, &j, s.replayCutoff())
	}
	if err != nil {
		return j, fmt.Errorf("choose dead letters: %w", err)
	}
	j.StartedAt = s.now()
	return j, nil
}
