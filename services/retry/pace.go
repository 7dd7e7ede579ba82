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
)

// Replays share the first retry topic with live retries, so only a few may wait there for the provider's rate limit.
// A consumer sends the surplus back untried, as letters with deadletter.CauseDeferred. The leading instance sends those
// again, and takes their arrival as the sign to slow all replays down. So it needs to know neither the limit nor how
// many processes there are.

const (
	minPace    = 0.25 // letters a second
	paceCut    = 0.5
	paceGrowth = 1.5
)

// replayPace is how many letters may be replayed in each second. The zero value sets no limit.
type replayPace struct {
	mu              sync.Mutex
	rate, allowance float64
	sent            int // in this second
}

// tick starts the next second. It cuts the rate if letters were deferred in the last one, and otherwise lets it grow.
func (p *replayPace) tick(deferred bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if deferred {
		p.rate, p.allowance = max(minPace, paceCut*float64(p.sent)), min(p.allowance, 1)
	} else if p.rate *= paceGrowth; p.rate > maxRate {
		p.rate = 0
	}
	p.allowance, p.sent = min(p.allowance+p.rate, max(p.rate, 1)), 0
}

// take says how many of n letters may go now.
func (p *replayPace) take(n int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.rate > 0 {
		n = min(n, int(p.allowance))
		p.allowance -= float64(n)
	}
	p.sent += n
	return n
}

// resendDeferred runs until ctx ends. Deferred letters come first in each second, and the jobs get what they leave.
func (o *office) resendDeferred(ctx context.Context) {
	var newest int64
	for backoff.Sleep(ctx, time.Second) == nil {
		_ = backoff.Retry(ctx, o.log, "send deferred replays again", func() (err error) { // fails only when ctx has ended
			newest, err = o.resendSome(ctx, newest)
			return err
		})
	}
}

// resendSome is one second's work. It takes and returns the id of the newest deferred letter seen so far.
func (o *office) resendSome(ctx context.Context, seen int64) (int64, error) {
	deferred := func() *gorm.DB { return o.unclaimed(ctx).Where("cause = ?", deadletter.CauseDeferred) }
	var newest int64
	if err := deferred().Select("coalesce(max(id), 0)").Scan(&newest).Error; err != nil {
		return seen, fmt.Errorf("look for deferred replays: %w", err)
	}
	var next []letter
	if newest > 0 {
		if err := deferred().Where("id <= ?", newest).Select("id, size").Order("id").Limit(maxReplayStep).Find(&next).Error; err != nil {
			return seen, fmt.Errorf("list deferred replays: %w", err)
		}
	}
	ids := idsWithinStep(next)
	o.pace.tick(newest > seen)
	if ids = ids[:o.pace.take(len(ids))]; len(ids) == 0 {
		return max(seen, newest), nil
	}
	return max(seen, newest), o.resend(ctx, ids)
}

// resend halves the letters while the database refuses them, so that one refused row holds up no other.
func (o *office) resend(ctx context.Context, ids []int64) error {
	var sent []letter
	err := o.db.Write(ctx, func(tx *gorm.DB) (err error) {
		sent, err = o.replayIn(tx, ids, action{By: "payonce", Reason: "its replay had been deferred", resend: true}, 0)
		return err
	})
	if err == nil {
		o.replayed(len(sent))
	}
	if !database.Refused(err) {
		return err
	}
	if half := len(ids) / 2; half > 0 {
		return errors.Join(o.resend(ctx, ids[:half]), o.resend(ctx, ids[half:]))
	}

	// It waits for an operator like any letter. If even that cannot be noted, it is tried again in the next second.
	o.log.WarnContext(ctx, "the database refuses to send a deferred replay again", "id", ids[0], "error", err)
	if err := o.exec(ctx, "UPDATE dead_letters SET cause = 'row_refused' WHERE id = ?", ids[0]); !database.Refused(err) {
		return err
	}
	return nil
}
