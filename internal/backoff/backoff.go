// Package backoff paces work on something that is busy, or away for a while.
// It never gives up: only the caller's context ends the waiting.
package backoff

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"
)

const (
	shortest = 50 * time.Millisecond
	longest  = 2 * time.Second
)

// Delay is the wait after the given number of failures in a row. It doubles up
// to two seconds, and is jittered so that those who failed together part ways.
func Delay(failures int) time.Duration {
	ceiling := min(shortest<<min(max(failures-1, 0), 8), longest)
	return ceiling/2 + rand.N(ceiling/2)
}

// Sleep waits for d, or returns the context's error as soon as it ends.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Retry calls fn until it succeeds, or returns the context's error. It logs the
// first failure and every tenth after it.
func Retry(ctx context.Context, log *slog.Logger, what string, fn func() error) error {
	for failures := 1; ; failures++ {
		err := fn()
		if err == nil {
			return nil
		}
		if failures%10 == 1 && ctx.Err() == nil {
			log.WarnContext(ctx, "will try again", "what", what, "failures", failures, "error", err)
		}
		if err := Sleep(ctx, Delay(failures)); err != nil {
			return err
		}
	}
}
