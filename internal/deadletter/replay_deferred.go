package deadletter

import (
	"context"
	"errors"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
)

// Replays share the first retry topic with live retries. If many replays waited there for the provider's rate limit,
// they would hold up the live ones. So a retry consumer lets only a few wait, and sends the rest back untried, as dead
// letters with CauseDeferred. The leader replays those again by itself, and slows all replays down while they keep
// arriving. That way it needs to know neither the rate limit nor the number of consumers.

// resendDeferred replays deferred letters once a second, until ctx ends. They get the first share of each second's
// allowance, and the jobs get what is left.
func (s *Service) resendDeferred(ctx context.Context) {
	var newest int64
	for backoff.Tick(ctx, time.Second) == nil {
		_ = backoff.Retry(ctx, s.log, "send deferred replays again", func() (err error) { // fails only when ctx has ended
			newest, err = s.resendDeferredOnce(ctx, newest)
			return err
		})
	}
}

// resendDeferredOnce does one second's work. It takes and returns the id of the newest deferred letter seen so far.
func (s *Service) resendDeferredOnce(ctx context.Context, seen int64) (int64, error) {
	oldest, newest, err := findDeferred(s.db.WithContext(ctx), s.now(), maxReplayStep)
	if err != nil {
		return seen, err
	}
	ids := idsWithinStep(oldest)
	s.pace.tick(newest > seen)
	if ids = ids[:s.pace.take(len(ids))]; len(ids) == 0 {
		return max(seen, newest), nil
	}
	return max(seen, newest), s.resendOrSplit(ctx, ids)
}

// resendOrSplit replays deferred letters. If the database refuses one, they are halved until that one is alone, so
// that it holds up no other.
func (s *Service) resendOrSplit(ctx context.Context, ids []int64) error {
	var sent []letter
	err := s.db.Write(ctx, func(tx *gorm.DB) (err error) {
		sent, err = s.queueReplays(tx, ids, action{By: "payonce", Reason: "its replay had been deferred", deferred: true}, 0)
		return err
	})
	if err == nil {
		s.afterReplays(len(sent))
	}
	if !database.Refused(err) {
		return err
	}
	if half := len(ids) / 2; half > 0 {
		return errors.Join(s.resendOrSplit(ctx, ids[:half]), s.resendOrSplit(ctx, ids[half:]))
	}

	// With another cause, the letter waits for an operator like any other. If the database refuses that change too,
	// the letter stays deferred and is tried again in the next second.
	s.log.WarnContext(ctx, "the database refuses to send a deferred replay again", "id", ids[0], "error", err)
	if err := s.db.Write(ctx, func(tx *gorm.DB) error { return markRowRefused(tx, ids[0]) }); !database.Refused(err) {
		return err
	}
	return nil
}
