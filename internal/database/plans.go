package database

import (
	"context"
	"database/sql/driver"
	"time"

	"github.com/jackc/pgx/v5"
)

// A connection keeps its plans for at least shortestPlanLife, and then until this process has written
// planLifeInputs more inputs. longestPlanLife allows for what other processes write.
const (
	shortestPlanLife = time.Second
	longestPlanLife  = 10 * time.Second
	planLifeInputs   = 1000
)

// discardOldPlans keeps a plan from outliving the size of table that it was made for. If it went by
// time alone, a light load would have nearly every statement planned anew.
func (db *DB) discardOldPlans(ctx context.Context, conn *pgx.Conn) error {
	type discard struct {
		at     time.Time
		inputs int64
	}
	const key = "plans discarded"
	data, now := conn.PgConn().CustomData(), discard{time.Now(), db.batchInputs.Load()}
	last, _ := data[key].(discard)
	if age := now.at.Sub(last.at); age < shortestPlanLife || age < longestPlanLife && now.inputs-last.inputs < planLifeInputs {
		return nil
	}
	data[key] = now
	ctx, cancel := context.WithTimeout(ctx, idlePingTimeout)
	defer cancel()
	if _, err := conn.Exec(ctx, "DISCARD PLANS"); err != nil {
		return driver.ErrBadConn
	}
	return nil
}
