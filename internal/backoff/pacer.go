package backoff

import (
	"cmp"
	"time"
)

// A Pacer spaces batches of work that costs much the same whatever a batch's size.
// They take a third of the time, so a busy system gets fewer and larger ones.
type Pacer struct {
	Least, Most time.Duration // from the start of one batch to the start of the next

	// MostWhenDelayed, if set, allows more than Most while batches take longer than they did, as when they wait for a core.
	// Work then waits in a queue anyway, and that is shortest if little CPU goes to starting and ending batches.
	// A batch that is always slow, as with a distant standby, earns nothing by it.
	MostWhenDelayed time.Duration

	usual, quickest time.Duration
}

// forgetQuickest is how much the quickest time rises with each batch, so that a lasting change stops counting as a delay.
const forgetQuickest = 50 * time.Microsecond

// Rest is the pause after a batch that took so long. It grows only while batches
// stay slow: a long rest after one hiccup would triple the delay that it caused.
func (p *Pacer) Rest(took time.Duration) time.Duration {
	p.usual = min(took, p.usual+p.usual/4+time.Millisecond)
	p.quickest = min(took, cmp.Or(p.quickest, took)+forgetQuickest)
	period := max(min(3*p.usual, p.Most), min(6*(p.usual-p.quickest), p.MostWhenDelayed), p.Least)
	return max(period-took, 0)
}
