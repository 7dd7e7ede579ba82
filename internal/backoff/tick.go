package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Each process ticks at moments of its own, so that a fleet does not poll all at once.
var phase = rand.N(time.Hour)

// UntilTick is the time until this process's next tick of that period. Polls that wait for it run
// together, and so wake an idle process once and not once each. Waking costs more than a poll does.
func UntilTick(every time.Duration) time.Duration {
	return every - (time.Duration(time.Now().UnixNano())+phase)%every
}

// Tick is Sleep for UntilTick. The first wait can be much shorter than the period.
func Tick(ctx context.Context, every time.Duration) error { return Sleep(ctx, UntilTick(every)) }
