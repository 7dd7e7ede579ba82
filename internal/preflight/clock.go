package preflight

import (
	"context"
	"fmt"
	"time"

	"example.com/payonce/internal/database"
)

// maxSkew is how far any two clocks may differ. It is the margin that `payonce recover` adds to the period
// that it compares, and by which a scheduled order may seem to arrive early.
const maxSkew = time.Minute

// DatabaseClock compares PostgreSQL's clock with this machine's.
func DatabaseClock(db *database.DB) Check {
	return onPostgres(db, "database-clock", func(ctx context.Context) (string, error) {
		var clock database.Clock
		if err := clock.Sync(ctx, db); err != nil {
			return "", unknown("%w", err)
		}
		return checkSkew("PostgreSQL's", time.Until(clock.Now()))
	})
}

// checkSkew takes another clock's lead over ours. We see each clock only against our own,
// so half the limit is the most that keeps every pair of them within it.
func checkSkew(whose string, lead time.Duration) (string, error) {
	skew, direction := lead.Abs().Round(time.Second), "ahead of"
	if lead < 0 {
		direction = "behind"
	}
	found := fmt.Sprintf("%s clock is %s %s this machine's", whose, skew, direction)
	const cure = "run NTP on the machine that is wrong"
	switch {
	case skew > maxSkew:
		return "", fault("%s, and beyond %s a recovery can miss payments: %s", found, maxSkew, cure)
	case skew > maxSkew/2:
		return "", warning("%s, and no two may differ by over %s: %s", found, maxSkew, cure)
	case skew == 0:
		return whose + " clock agrees with this machine's", nil
	}
	return found, nil
}
