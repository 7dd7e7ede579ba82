package audit

import (
	"context"
	"errors"
	"sync"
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
func withRetries(ctx context.Context, hold *holdOff, isFinal func(error) bool, call func(context.Context) error) error {
	for tries := 1; ; tries++ {
		if err := hold.wait(ctx); err != nil {
			return err
		}
		callCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		err := call(callCtx)
		timedOut := callCtx.Err() != nil || errors.Is(err, context.DeadlineExceeded)
		cancel()
		if err == nil || isFinal(err) || timedOut || tries == maxTries || backoff.Sleep(ctx, backoff.Delay(tries)) != nil {
			return err
		}
	}
}

// A holdOff keeps all the calls to a server back for as long as it has asked.
type holdOff struct {
	mu    sync.Mutex
	until time.Time
}

func (h *holdOff) extend(wait time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if until := time.Now().Add(wait); until.After(h.until) {
		h.until = until
	}
}

func (h *holdOff) wait(ctx context.Context) error {
	for {
		h.mu.Lock()
		left := time.Until(h.until)
		h.mu.Unlock()
		if left <= 0 {
			return nil
		}
		if err := backoff.Sleep(ctx, left); err != nil {
			return err
		}
	}
}
