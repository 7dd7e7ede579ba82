package outbox

import (
	"time"

	"example.com/payonce/internal/backoff"
)

// A transaction costs the broker milliseconds of CPU, whatever its size, so a relay with many events lets them collect for longer.
const (
	lightPace = 10 * time.Millisecond
	busyPace  = 24 * time.Millisecond
	maxPace   = 500 * time.Millisecond
)

// pace spaces the batches that are not full.
type pace struct {
	events backoff.Meter
	pacer  backoff.Pacer
}

// rest is the pause after a batch that took so long.
func (p *pace) rest(took time.Duration) time.Duration {
	p.pacer.Least, p.pacer.Most = lightPace, maxPace
	if p.events.Busy() {
		p.pacer.Least = busyPace
	}
	return p.pacer.Rest(took)
}
