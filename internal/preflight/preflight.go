// Package preflight lists what must be true of Kafka, the registry and the database before
// a service starts. Where the pipeline cannot work, a check says so in one sentence that
// names the cause and the cure. A check changes nothing, so any command may run it.
package preflight

import (
	"context"
	"errors"
	"log/slog"
)

// Check is one condition.
type Check struct {
	Name string // the condition, such as "the topics exist"
	Run  func(context.Context) error
}

// Warning is a check's error for something that an operator should mend, but that need not stop a start.
type Warning struct{ error }

// Run runs the checks in order, logs their warnings, and stops at the first refusal.
func Run(ctx context.Context, log *slog.Logger, checks ...Check) error {
	for _, check := range checks {
		err := check.Run(ctx)
		if warning, ok := errors.AsType[Warning](err); ok {
			log.WarnContext(ctx, warning.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}
