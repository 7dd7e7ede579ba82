package deadletter

import (
	"context"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

const (
	// deckSize is how many letters' ids a replayer draws at a time.
	deckSize = 10_000
	// quietAfter is how long nothing must have moved before a job says what it waits for.
	quietAfter = time.Second
)

// replayer takes the steps of a replay job, as far as its credit allows: see job_credit.go.
//
// It sends the letters in random order. Letters that can never succeed tend to lie together, often as the oldest.
// Taken in order, they would look like a broken provider and stop the job.
type replayer struct {
	*Service

	deck     []int64 // the letters to send next
	allSent  bool
	refused  map[int64]bool // the database will not replay these
	oneByOne int            // it has refused one of the next so many, so each gets a step of its own
	movedAt  time.Time      // when a letter was last sent or came to its fate
}

func (s *Service) newReplayer() *replayer {
	return &replayer{Service: s, refused: map[int64]bool{}, movedAt: time.Now()}
}

// step learns what has become of the job's replays, and then sends more, ends the job, or waits.
func (r *replayer) step(ctx context.Context, before job) (pause time.Duration, err error) {
	began := time.Now()
	j, w, err := r.follow(ctx, before)
	if err != nil {
		return 0, err
	}
	if j.Waiting != before.Waiting {
		r.movedAt = time.Now()
	}
	// Following 2,000 replays is real work for the database, so it gets at most a quarter of the time.
	pause = max(3*time.Since(began), min(time.Since(r.movedAt)/4, jobPollInterval), time.Second/stepsPerSecond/4)

	if err := r.drawIfEmpty(ctx, j); err != nil {
		return 0, err
	}
	if j.Waiting == 0 && (r.allSent || j.Credit <= 0) {
		state, note := j.verdict(r.allSent)
		_, err := r.endJob(ctx, j.ID, state, note)
		return 0, err
	}

	paused := r.work.Paused() // a replay cannot be called back, so none is queued up behind a pause
	if size := min(j.room(w), j.stepSize(), len(r.deck)); size > 0 && !paused {
		if r.oneByOne > 0 {
			size = 1
		}
		if size = r.pace.take(size); size > 0 {
			r.movedAt = time.Now()
			return j.timeFor(size) - time.Since(began), r.send(ctx, j, size)
		}
	}
	if note := r.waitingNote(j, w, paused); note != j.Note {
		err = r.db.Write(ctx, func(tx *gorm.DB) error { return setNote(tx, j.ID, note) })
	}
	return pause, err
}

// drawIfEmpty refills the deck, or finds that the job has no more letters.
func (r *replayer) drawIfEmpty(ctx context.Context, j job) error {
	if r.allSent || len(r.deck) > 0 && j.Done < j.Total {
		return nil
	}
	if r.deck = nil; j.Done < j.Total {
		ids, err := drawCandidates(r.db.WithContext(ctx), j, r.replayCutoff(), r.now(), deckSize)
		if r.deck = slices.DeleteFunc(ids, func(id int64) bool { return r.refused[id] }); err != nil || len(r.deck) > 0 {
			return err
		}
	}
	err := r.db.Write(ctx, func(tx *gorm.DB) error { return setRestSkipped(tx, j.ID, len(r.refused)) })
	r.allSent = err == nil
	return err
}

// send replays the next letters of the deck and advances the job, in one transaction.
func (r *replayer) send(ctx context.Context, j job, size int) error {
	if err := r.monitor.ErrNow(ctx); err != nil { // a restore can bring back a job that was stopped
		return err
	}
	next, err := findCandidatesAmong(r.db.WithContext(ctx), j, r.replayCutoff(), r.deck[:size])
	if err != nil {
		return err
	}
	ids := idsWithinStep(next) // those that do not fit are drawn again
	var sent []letter
	err = r.db.Write(ctx, func(tx *gorm.DB) (err error) {
		if sent, err = r.queueReplays(tx, ids, j.letterAction(), j.Done); err != nil {
			return err
		}
		return advanceReplayJob(tx, j, len(sent), size-len(next))
	})
	switch {
	case err == nil:
		r.afterReplays(len(sent))
	case database.Refused(err) && size > 1:
		r.oneByOne = size
		return nil
	case database.Refused(err):
		r.log.WarnContext(ctx, "the database refuses to replay a dead letter, which stays open", "id", r.deck[0], "error", err)
		r.refused[r.deck[0]] = true
		err = r.db.Write(ctx, func(tx *gorm.DB) error { return setFailed(tx, j.ID, len(r.refused)) })
	default:
		return err
	}
	r.deck, r.oneByOne = r.deck[size:], max(r.oneByOne-1, 0)
	return err
}

// waitingNote says what a job that has sent nothing in this step is waiting for.
func (r *replayer) waitingNote(j job, w underWay, paused bool) string {
	switch {
	case paused:
		return "Charging is paused. The job goes on when it is resumed."
	case time.Since(r.movedAt) < quietAfter:
		return ""
	case w.unanswered > 0 && w.overdue > 0: // the ledger keeps its last word on a replay that is lost afterwards
		return "Waiting for the provider, which did not answer. If it does by now, check that the retry consumers are running. " +
			"If they are, the replays may be lost, and `payonce recover` sends them again."
	case w.unanswered > 0:
		return "Waiting for the provider, which does not answer. The job goes on when it does."
	case w.overdue > 0:
		return fmt.Sprintf("%d of its replays should have ended by now. Check that the retry consumers are running. "+
			"If they are, the replays may be lost, and `payonce recover` sends them again.", w.overdue)
	case w.queued < j.Waiting:
		return fmt.Sprintf("%d of its replays failed at their first attempt, and wait for a retry.", j.Waiting-w.queued)
	default:
		return "Waiting for its replays to get their turn at the provider."
	}
}

// verdict is how a replay job ends, once none of its replays is under way.
func (j job) verdict(allSent bool) (state, note string) {
	note = fmt.Sprintf("%d of %d replays came back as dead letters", j.CameBack, j.Done)
	if j.Declined > 0 {
		note += fmt.Sprintf(", and %d ended in a failed order", j.Declined)
	}
	switch {
	case !allSent:
		return jobStopped, note + ". Too few succeeded, so the other letters were not sent. Fix the cause first."
	case 2*j.CameBack > j.Done:
		return jobStopped, note + ". Fix the cause first."
	case j.CameBack > 0:
		return jobDone, note + "."
	default:
		return jobDone, ""
	}
}
