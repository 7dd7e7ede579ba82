package billing

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// simulation is a first-in, first-out pipeline on a clock that moves one poll at a time.
type simulation struct {
	rate    float64       // payments a second
	latency time.Duration // from a payment's turn until its result shows
	stuck   func(n int) bool

	window      window
	now, freeAt time.Time
	endAt       map[string]time.Time
	sent        int
	longestWait time.Duration // that an order placed at any moment would have queued for
}

// run returns the share of the rate that was used.
func (s *simulation) run(d time.Duration) float64 {
	if s.endAt == nil {
		s.endAt, s.now = map[string]time.Time{}, time.Unix(0, 0)
	}
	before := s.sent
	for end := s.now.Add(d); s.now.Before(end); s.now = s.now.Add(pollInterval) {
		for id, at := range s.endAt {
			if !at.After(s.now) {
				s.window.ended(id, s.now)
				delete(s.endAt, id)
			}
		}
		for range s.window.room(s.now) {
			s.sent++
			id := fmt.Sprint(s.sent)
			s.window.sent(id, s.now)
			s.freeAt = s.now.Add(max(s.freeAt.Sub(s.now), 0) + time.Duration(float64(time.Second)/s.rate))
			if s.stuck == nil || !s.stuck(s.sent) {
				s.endAt[id] = s.freeAt.Add(s.latency)
			}
		}
		s.longestWait = max(s.longestWait, s.freeAt.Sub(s.now))
	}
	return float64(s.sent-before) / d.Seconds() / s.rate
}

// pause makes no payment for a while, and returns how many orders were sent meanwhile.
func (s *simulation) pause(d time.Duration) int {
	for id, at := range s.endAt {
		s.endAt[id] = at.Add(d)
	}
	before := s.sent
	s.freeAt = s.freeAt.Add(d)
	s.run(d)
	s.longestWait = 0
	return s.sent - before
}

func TestTheWindowUsesTheRateAndKeepsTheQueueShort(t *testing.T) {
	for name, s := range map[string]*simulation{
		"25 calls a second":         {rate: 12.5, latency: 200 * time.Millisecond},
		"a slow provider":           {rate: 12.5, latency: 3 * time.Second},
		"a quick pipeline":          {rate: 500, latency: 200 * time.Millisecond},
		"a quarter never end":       {rate: 12.5, latency: 200 * time.Millisecond, stuck: func(n int) bool { return n%4 == 0 }},
		"a whole window never ends": {rate: 12.5, latency: 200 * time.Millisecond, stuck: func(n int) bool { return n <= minWindow+1 }},
	} {
		s.run(20 * time.Second)
		assert.Greater(t, s.run(20*time.Second), 0.95, name)
		assert.Less(t, s.longestWait, 2*time.Second, name)
	}
}

func TestAPauseBuildsNoBacklog(t *testing.T) {
	s := &simulation{rate: 12.5, latency: 200 * time.Millisecond}
	s.run(10 * time.Second)
	assert.LessOrEqual(t, s.pause(time.Hour), 12)
	s.run(5 * time.Second)
	s.longestWait = 0
	assert.Greater(t, s.run(20*time.Second), 0.95)
	assert.Less(t, s.longestWait, 2*time.Second)
}

// The first orders take minutes, which must not be taken for what an order needs.
func TestAPauseAtTheStartDoesNotWidenTheWindow(t *testing.T) {
	s := &simulation{rate: 12.5, latency: 200 * time.Millisecond, freeAt: time.Unix(100, 0)}
	s.run(100 * time.Second)
	s.longestWait = 0
	assert.Greater(t, s.run(time.Minute), 0.9)
	assert.Less(t, s.longestWait, 2*time.Second)
}

func TestTheWindowShrinksWithTheRate(t *testing.T) {
	s := &simulation{rate: 100, latency: 200 * time.Millisecond}
	s.run(10 * time.Second)
	s.rate = 12.5
	s.run(20 * time.Second)
	s.longestWait = 0
	assert.Greater(t, s.run(20*time.Second), 0.95)
	assert.Less(t, s.longestWait, 2*time.Second)
}
