package backoff

import "time"

// A Pacer spaces batches of work that costs much the same whatever a batch's size.
// They take a third of the time, so a busy system gets fewer and larger ones.
type Pacer struct {
	Least, Most time.Duration // from the start of one batch to the start of the next

	usual time.Duration
}

// Rest is the pause after a batch that took so long. It grows only while batches
// stay slow: a long rest after one hiccup would triple the delay that it caused.
func (p *Pacer) Rest(took time.Duration) time.Duration {
	p.usual = min(took, p.usual+p.usual/4+time.Millisecond)
	return max(max(min(3*p.usual, p.Most), p.Least)-took, 0)
}
