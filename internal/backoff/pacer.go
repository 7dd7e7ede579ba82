package backoff

import "time"

// A Pacer spaces batches of work that costs much the same whatever a batch's size.
// They take a third of the time, so a busy system gets fewer and larger ones.
type Pacer struct {
	Least, Most time.Duration // from the start of one batch to the start of the next
	// Slow, if set, is the time of a batch beyond which batches take less than a third: one of twice that takes a sixth.
	Slow time.Duration

	usual time.Duration
}

// Rest is the pause after a batch that took so long. It grows only while batches
// stay slow: a long rest after one hiccup would triple the delay that it caused.
func (p *Pacer) Rest(took time.Duration) time.Duration {
	p.usual = min(took, p.usual+p.usual/4+time.Millisecond)
	period := 3 * p.usual
	if p.Slow > 0 && p.usual > p.Slow {
		period = time.Duration(float64(period) * float64(p.usual) / float64(p.Slow))
	}
	return max(max(min(period, p.Most), p.Least)-took, 0)
}
