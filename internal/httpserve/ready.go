package httpserve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

const readyTimeout = 2 * time.Second

type probeAnswer struct {
	Status string `json:"status"`
}

func serveHealth(w http.ResponseWriter, _ *http.Request) {
	WriteJSON(w, http.StatusOK, probeAnswer{Status: "ok"})
}

// readiness serves /readyz.
type readiness struct {
	log     *slog.Logger
	timeout time.Duration

	mu     sync.Mutex
	checks []*readyCheck
}

type readyCheck struct {
	name    string
	check   func(context.Context) error
	flight  singleflight.Group // /readyz needs no key, so its callers share one run
	failing atomic.Bool
}

func (rd *readiness) add(name string, check func(context.Context) error) {
	rd.mu.Lock()
	defer rd.mu.Unlock()
	rd.checks = append(rd.checks, &readyCheck{name: name, check: check})
}

func (rd *readiness) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if failing := rd.failing(); len(failing) > 0 {
		WriteProblem(w, Problem{Status: http.StatusServiceUnavailable, Detail: "not ready: " + strings.Join(failing, ", ")})
		return
	}
	WriteJSON(w, http.StatusOK, probeAnswer{Status: "ready"})
}

// failing runs all checks at once and names those that failed or ran out of time. The probe needs no key, so
// their errors go only to the log, unless one is a *Problem: its detail is meant for anyone.
func (rd *readiness) failing() []string {
	rd.mu.Lock()
	checks := slices.Clone(rd.checks)
	rd.mu.Unlock()

	errs := make([]error, len(checks))
	var wg sync.WaitGroup
	for i, c := range checks {
		wg.Go(func() { errs[i] = c.run(rd.timeout) })
	}
	wg.Wait()

	var names []string
	for i, c := range checks {
		wasFailing := c.failing.Swap(errs[i] != nil)
		if errs[i] == nil {
			continue
		}
		name := c.name
		if p, ok := errors.AsType[*Problem](errs[i]); ok {
			name = p.Detail
		}
		names = append(names, name)
		if !wasFailing {
			rd.log.Warn("not ready", "check", c.name, "error", errs[i])
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// run returns within timeout even if the check ignores its context.
func (c *readyCheck) run(timeout time.Duration) error {
	done := c.flight.DoChan("", func() (_ any, err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("panic: %v", cause)
			}
		}()
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		return nil, c.check(ctx)
	})
	select {
	case result := <-done:
		return result.Err
	case <-time.After(timeout):
		return fmt.Errorf("no answer within %s", timeout)
	}
}
