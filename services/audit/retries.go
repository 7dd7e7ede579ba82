package audit

import (
	"context"
	"errors"
	"time"

	"example.com/payonce/internal/backoff"
)

const (
	requestTimeout = 10 * time.Second
	// maxTries lets a long list be read to its end from a server that fails often.
	maxTries = 6
)

// withRetries repeats a call until it passes, fails for good, times out or has had maxTries.
// A timeout is not repeated, so that a source which hangs shows in the report soon.
func withRetries(ctx context.Context, isFinal func(error) bool, call func(context.Context) error) error {
	for tries := 1; ; tries++ {
		callCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		err := call(callCtx)
		timedOut := callCtx.Err() != nil || errors.Is(err, context.DeadlineExceeded)
		cancel()
		if err == nil || isFinal(err) || timedOut || tries == maxTries || backoff.Sleep(ctx, backoff.Delay(tries)) != nil {
			return err
		}
	}
}
