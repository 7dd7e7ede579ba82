package backoff

import (
	"context"
	"time"
)

// Ticks count from the start of the process, so the processes of a fleet do not all poll at the same moment.
var started = time.Now()

// UntilTick is the time until this process's next tick of that period. Polls that wait for it run
// together, and so wake an idle process once and not once each. Waking costs more than a poll does.
func UntilTick(every time.Duration) time.Duration {
	return every - (time.Since(started)%every+every)%every // a test's fake clock is before the start
}

// Tick is Sleep for UntilTick. The first wait can be much shorter than the period.
func Tick(ctx context.Context, every time.Duration) error { return Sleep(ctx, UntilTick(every)) }
