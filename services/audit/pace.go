package audit

import (
	"sync/atomic"
	"time"

	"example.com/payonce/internal/millis"
)

// A pace says how often the provider is read. Stripe allows an account 500 reads for each transaction, or else
// 10,000 a month, so reads follow the pipeline's work and back off when there is none.
// The writer and the provider's source share it.
type pace struct {
	grace, longest time.Duration
	oneOff         bool // a one-off check never rests

	workedAt atomic.Int64 // when an order of ours or a suspicion last changed
}

func (s *Service) newPace() *pace {
	p := &pace{grace: s.cfg.Grace, longest: s.cfg.IdleInterval, oneOff: s.checkStart != 0}
	p.noteWork(millis.Now())
	return p
}

func (p *pace) noteWork(now millis.Time) { p.workedAt.Store(int64(now)) }

func (p *pace) idleFor(now millis.Time) time.Duration { return now.Sub(millis.Time(p.workedAt.Load())) }

// verdictsMayWait reports whether the last work's grace and confirmation can still be running.
func (p *pace) verdictsMayWait(now millis.Time) bool { return p.idleFor(now) < 2*p.grace }

// pause is the time from a reading to the next. It stays short while verdicts may be waiting for the provider.
func (p *pace) pause(readAt millis.Time) time.Duration {
	pause := min(max(p.idleFor(readAt), 0)/4, p.longest)
	switch {
	case p.oneOff:
		return 0
	case p.verdictsMayWait(readAt):
		return min(pause, p.grace/12)
	}
	return pause
}

// routineCalls is how many calls a reading may spend on open intents that no verdict waits for.
// An idle audit thus makes two calls a reading, however many are open.
func (p *pace) routineCalls(now millis.Time) int {
	switch {
	case p.oneOff:
		return maxLookUpRequests
	case p.verdictsMayWait(now):
		return 2
	}
	return 1
}
