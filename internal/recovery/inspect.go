package recovery

import (
	"context"
	"fmt"

	"example.com/payonce/internal/database"
)

// Tables names the tables that the services share for noticing, for package preflight.
func Tables() database.Tables {
	return database.Tables{Service: migrationOwner, Migrations: migrations}
}

// Inspect returns the *Alarm that the database holds, or one for topics that belong to another database.
// Unlike a Monitor it stores nothing, and asks for no group's position, which would make a new cluster create its offsets topic.
func (s Store) Inspect(ctx context.Context) error {
	st, err := s.read(ctx)
	if err != nil {
		return err
	}
	if alarm := st.alarm(); alarm != nil {
		return alarm
	}
	owner, err := s.readOwner(ctx)
	if err != nil {
		return fmt.Errorf("read %s: %w", s.ownersTopic(), err)
	}
	if owner.Identity != "" && owner.Identity != st.identity {
		return &Alarm{Service: s.Service, Cause: OtherDatabase}
	}
	return nil
}
