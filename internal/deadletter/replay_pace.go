package deadletter

import (
	"sync"
)

const (
	maxReplayStep = 200     // letters in one SQL transaction
	maxStepBytes  = 8 << 20 // their total size

	minPace    = 0.25 // letters a second
	paceCut    = 0.5
	paceGrowth = 1.5
)

// idsWithinStep returns the ids of the first letters, until their sizes add up to maxStepBytes.
func idsWithinStep(next []letter) (ids []int64) {
	for bytes := 0; len(ids) < len(next) && bytes < maxStepBytes; {
		l := next[len(ids)]
		ids, bytes = append(ids, l.ID), bytes+l.Size
	}
	return ids
}

// replayPace limits how many letters are replayed in each second. It works like congestion control, with a deferred
// letter as the sign of overload. The zero value sets no limit.
type replayPace struct {
	mu        sync.Mutex
	rate      float64 // letters a second; 0 means no limit
	allowance float64 // letters that may still go in this second
	sent      int     // in this second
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
