// Package preflight lists what must be true of Kafka, the registry, the database, the clocks and the
// provider for the pipeline to keep its promises. A check names a fault's cause and its cure in one sentence.
// It changes nothing, so any command may run it.
//
// The same checks are run in three ways. [Run] comes before a start, and stops it at the first refusal.
// [Advise] runs beside a service that has started, and only logs. A [Report] is for `payonce doctor`.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
)

// Check is one condition.
type Check struct {
	Name  string   // as doctor prints it
	Needs []string // earlier checks; a Report skips this one unless they got through
	// Run says what it found if all is well. A plain error is a refusal, and the functions below make the milder ones.
	Run func(context.Context) (found string, err error)
}

// Status is a check's outcome.
type Status string

// The outcomes. Only Failed makes doctor fail.
const (
	OK      Status = "ok"
	Warned  Status = "warn"
	Failed  Status = "fail"
	Unknown Status = "unknown" // the part answers, but does not tell us
	Skipped Status = "skip"    // the check does not apply, or one that it needs has failed
)

// A remark is a check's error that does not stop a start.
type remark struct {
	error
	status Status     // in a Report
	level  slog.Level // in a service's log
}

// fault is for what must be mended, although a service that starts with it can do no harm, or can do nothing about it.
func fault(format string, args ...any) error {
	return remark{fmt.Errorf(format, args...), Failed, slog.LevelWarn}
}

// warning is for what an operator should mend.
func warning(format string, args ...any) error {
	return remark{fmt.Errorf(format, args...), Warned, slog.LevelWarn}
}

// advice is for what may well be meant, such as a single broker. A warning at every start would only be noise.
func advice(format string, args ...any) error {
	return remark{fmt.Errorf(format, args...), Warned, slog.LevelDebug}
}

func unknown(format string, args ...any) error {
	return remark{fmt.Errorf(format, args...), Unknown, slog.LevelDebug}
}

func skip(why string) error { return remark{errors.New(why), Skipped, slog.LevelDebug} }

// Skip replaces checks with ones that say why they are not made.
func Skip(why string, checks ...Check) (skipped []Check) {
	for _, check := range checks {
		skipped = append(skipped, Check{Name: check.Name, Run: func(context.Context) (string, error) { return "", skip(why) }})
	}
	return skipped
}

// Run runs the checks in order, logs their remarks, and stops at the first refusal.
func Run(ctx context.Context, log *slog.Logger, checks ...Check) error {
	for _, check := range checks {
		_, err := check.Run(ctx)
		if remark, ok := errors.AsType[remark](err); ok {
			log.Log(ctx, remark.level, remark.Error(), "preflight", check.Name)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Advise runs every check, and logs what is wrong. It is for a service that has started, so nothing is a refusal.
func Advise(ctx context.Context, log *slog.Logger, checks ...Check) {
	var report Report
	for result := range report.Run(ctx, checks...) {
		log.Log(ctx, result.level, result.Detail, "preflight", result.Check)
	}
}
