package preflight

import (
	"context"
	"errors"

	"example.com/payonce/internal/recovery"
)

// Owners checks that the topics belong to these services' databases, and that no alarm stops them.
// At start, each service's recovery.Monitor does that and more.
func Owners(stores func() []recovery.Store) Check {
	return Check{Name: "owners", Needs: []string{"topics", "tables"}, Run: func(ctx context.Context) (string, error) {
		var errs []error
		for _, store := range stores() { // only now is the database known to be open
			err := store.Inspect(ctx)
			switch alarm, ok := errors.AsType[*recovery.Alarm](err); {
			case ok && alarm.Cause == recovery.OtherDatabase:
				err = fault("the topics belong to another %s database: check --database and --topic-prefix, "+
					"or use --services if that service has a database of its own", store.Service)
			case ok:
				err = fault("the %s service is %w", store.Service, alarm)
			case err != nil:
				err = unknown("%w", err)
			}
			errs = append(errs, err)
		}
		return "no other database has these topics, and no alarm is raised", worst(errs...)
	}}
}
