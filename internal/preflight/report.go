package preflight

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"strings"
	"time"

	"example.com/payonce/internal/avrocodec"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/text"
)

const (
	// checkTimeout is above the timeouts of the parts' own clients, which give the better error.
	checkTimeout   = 30 * time.Second
	maxDetailBytes = 2000
)

// Result is one line of a Report.
type Result struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// NeedsSetup says that `payonce setup` is the cure.
	NeedsSetup bool `json:"needs_setup,omitempty"`

	level slog.Level
}

// Report runs every check, whatever the earlier ones found.
type Report struct {
	// BeforeSetup makes what setup has yet to create a warning instead of a failure.
	BeforeSetup bool

	blocked map[string]string // for each check that others cannot build on, the reason to give them
}

// Run yields each check's result as it comes. It stops early when ctx ends.
func (r *Report) Run(ctx context.Context, checks ...Check) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		r.blocked = map[string]string{}
		for _, check := range checks {
			if result := r.run(ctx, check); ctx.Err() != nil || !yield(result) {
				return
			}
		}
	}
}

func (r *Report) run(ctx context.Context, check Check) Result {
	for _, need := range check.Needs {
		if why, ok := r.blocked[need]; ok {
			r.blocked[check.Name] = why
			return Result{Check: check.Name, Status: Skipped, Detail: why, level: slog.LevelDebug}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	found, err := check.Run(ctx)

	result := Result{Check: check.Name, Status: OK, level: slog.LevelDebug}
	if err != nil {
		found, result.Status, result.level = err.Error(), Failed, slog.LevelWarn
	}
	if remark, ok := errors.AsType[remark](err); ok {
		result.Status, result.level = remark.status, remark.level
	}
	// The text can quote what a part has said.
	result.Detail = text.Clean(strings.ReplaceAll(found, "\n", "; "), maxDetailBytes)
	result.NeedsSetup = errors.Is(err, kafka.ErrNoTopic) || errors.Is(err, avrocodec.ErrNotSetUp) || errors.Is(err, database.ErrNotSetUp)

	switch {
	case result.NeedsSetup:
		r.blocked[check.Name] = "not until setup has been run"
		if r.BeforeSetup {
			result.Status = Warned
		}
	case result.Status == Failed:
		r.blocked[check.Name] = "not until the check " + check.Name + " passes"
	case result.Status == Skipped:
		r.blocked[check.Name] = result.Detail
	}
	return result
}
