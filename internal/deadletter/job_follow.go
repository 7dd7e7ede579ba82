package deadletter

import (
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
)

// A job follows each of its replays until it has one of these fates. It polls the ledger for them, so that a payment
// does no extra work for being a replay.
const (
	fatePaid       = "paid"
	fateDeclined   = "declined"
	fateHandedOver = "handed_over"
	fateCameBack   = "came_back"
)

// sentReplay is a replay of a job, with the letter that it closed.
type sentReplay struct {
	Letter   letter `gorm:"embedded"`
	ActionID int64

	fate       string
	progress   Progress
	cameBackAs int64
}

// underWay counts a job's replays that have no fate yet.
type underWay struct {
	queued     int64 // still on their first attempt
	unanswered int64 // held up by a provider that does not answer
	overdue    int64 // sent so long ago that they should have ended
}

// followEndedJobs keeps the counts of a job true after it has ended with replays under way. It runs until ctx ends.
func (s *Service) followEndedJobs(ctx context.Context) {
	for {
		began := time.Now()
		_ = backoff.Retry(ctx, s.log, "follow the replays of ended jobs", func() error { // fails only when ctx has ended
			jobs, err := findEndedJobsThatWait(s.db.WithContext(ctx))
			for _, j := range jobs {
				if _, _, err := s.follow(ctx, j); err != nil {
					return err
				}
			}
			return err
		})
		// Replays whose letters were deleted wait for good, so a round that is slow is made less often.
		if backoff.Sleep(ctx, min(max(20*time.Since(began), backoff.UntilTick(jobPollInterval)), time.Minute)) != nil {
			return
		}
	}
}

// follow records the fates of a job's replays that have come to one. It returns the job with its new counts.
func (s *Service) follow(ctx context.Context, j job) (_ job, w underWay, err error) {
	var waiting int64
	for after := int64(0); ; {
		replays, err := findWaitingReplays(s.db.WithContext(ctx), j.ID, after)
		if err == nil && len(replays) > 0 {
			err = s.learnFates(ctx, j.ID, replays)
		}
		if err != nil {
			return j, w, err
		}
		var ended []sentReplay
		for _, r := range replays {
			if after = r.Letter.ID; r.fate != "" {
				ended = append(ended, r)
			} else {
				waiting++
				w.add(r, s.now().Sub(r.Letter.ClosedAt) > s.overdueAfter)
			}
		}
		// The counts can be off with no new fate, if a process of the last release has written to the job.
		last := len(replays) < rowsPerStatement
		if len(ended) > 0 || last && j.State == jobRunning && waiting != j.Waiting {
			if j, err = s.saveFates(ctx, j.ID, ended); err != nil {
				return j, w, err
			}
		}
		if last {
			return j, w, nil
		}
	}
}

func (w *underWay) add(r sentReplay, overdue bool) {
	if !r.progress.Retried {
		w.queued++
	}
	if r.progress.UnansweredAt.After(r.Letter.ClosedAt.Time()) {
		w.unanswered++
	}
	if overdue {
		w.overdue++
	}
}

// learnFates fills in what has become of each replay.
func (s *Service) learnFates(ctx context.Context, jobID int64, replays []sentReplay) error {
	orderIDs := make([]string, len(replays))
	for i, r := range replays {
		orderIDs[i] = s.orderOf(ctx, r.Letter)
	}
	// The ledger is read first. A replay that came back, and was paid by a later one, then still counts as come back.
	progress, err := s.work.Progress(ctx, orderIDs)
	if err != nil {
		return fmt.Errorf("ask how far replays have come: %w", err)
	}
	later, err := findLaterLetters(s.db.WithContext(ctx), replays)
	if err != nil {
		return err
	}
	for i := range replays {
		r := &replays[i]
		r.progress = progress[orderIDs[i]]
		for _, l := range later[r.Letter.ID] {
			if r.cameBackAs == 0 && r.endsIn(l, jobID) {
				r.cameBackAs = l.shownAs()
			}
		}
		switch {
		case r.cameBackAs != 0:
			r.fate = fateCameBack
		case r.progress.Outcome == Succeeded:
			r.fate = fatePaid
		case r.progress.Outcome == Failed:
			r.fate = fateDeclined
		case r.progress.HandedOver:
			r.fate = fateHandedOver
		}
	}
	return nil
}

// endsIn reports whether a later letter is where this replay has ended.
func (r sentReplay) endsIn(l letter, jobID int64) bool {
	switch {
	case l.ReplayOf == r.Letter.ID:
		return true
	case l.ReplayOf == 0 && l.FromJob == jobID: // a process of the last release has sent or stored it
		return true
	default: // the replay was lost, say, and `payonce recover` has sent the order again without its headers
		return r.progress.Held && l.isOrder()
	}
}

// orderOf gives the id of the order that a letter's replay charges, or "" if it charges none. A refused record may
// bear the id of somebody else's order, whose outcome says nothing of it. Or its cause may have been mended since.
//
// After a failure it gives "" too. The replay then counts as waiting, and is looked at again.
func (s *Service) orderOf(ctx context.Context, l letter) string {
	if l.isOrder() {
		return l.workID()
	}
	ctx, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	raw, err := findRecord(s.db.WithContext(ctx), l)
	if err != nil {
		return ""
	}
	about, err := s.describe(ctx, raw.kafka())
	if err != nil || about.ID == "" {
		return ""
	}
	// With nothing pending, the record's own work has ended or it has none. LookUp tells which, and has nothing to act on.
	if !about.Pending {
		if outcome, err := s.work.LookUp(ctx, raw.kafka()); err != nil || outcome == Unrelated {
			return ""
		}
	}
	return about.ID
}

// saveFates stores fates with the counts and the credit that follow from them, and returns the job.
func (s *Service) saveFates(ctx context.Context, jobID int64, ended []sentReplay) (j job, err error) {
	err = s.db.Write(ctx, func(tx *gorm.DB) (err error) {
		if j, err = lockJob(tx, jobID); err != nil {
			return err
		}
		fresh, err := setFates(tx, ended)
		if err != nil {
			return err
		}
		for _, r := range fresh {
			j.count(r)
		}
		if err := linkReturns(tx, jobID, fresh); err != nil {
			return err
		}
		j, err = saveReplayCounts(tx, j)
		return err
	})
	return j, err
}

// count adds a replay's fate to the job. saveReplayCounts counts those that came back.
func (j *job) count(r sentReplay) {
	switch r.fate {
	case fatePaid:
		j.Paid, j.Credit = j.Paid+1, creditAfter(j.Credit, r.progress.Retried)
	case fateHandedOver:
		j.HandedOver, j.Credit = j.HandedOver+1, creditAfter(j.Credit, r.progress.Retried)
	case fateDeclined:
		j.Declined++
	}
}
