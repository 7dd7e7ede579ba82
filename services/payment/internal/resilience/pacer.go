package resilience

import "time"

// pacerSlack lets a pacer make up for a late timer.
const pacerSlack = 10 * time.Millisecond

// pacer spaces events evenly at a rate that may differ from one to the next.
type pacer struct{ next time.Time }

func (p *pacer) wait(now time.Time) time.Duration {
	if !p.next.After(now) {
		return 0
	}
	return p.next.Sub(now)
}

// take books the next slot.
func (p *pacer) take(now time.Time, perSecond float64) {
	if earliest := now.Add(-pacerSlack); p.next.Before(earliest) {
		p.next = earliest
	}
	p.next = p.next.Add(time.Duration(float64(time.Second) / perSecond))
}
