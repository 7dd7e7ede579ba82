package database

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

// NowMillis is the database's time in Unix milliseconds, as an argument for a statement.
func NowMillis(db *gorm.DB) clause.Expr {
	if db.Name() == "postgres" {
		return gorm.Expr("CAST(floor(extract(epoch FROM clock_timestamp()) * 1000) AS bigint)")
	}
	return gorm.Expr("CAST(round(unixepoch('subsec') * 1000) AS integer)")
}

// Clock tells the database's time without a query. Use it for a time that one instance
// stores and another compares, since any instance's own clock may be wrong.
// The zero value is the local clock, until it is synced.
type Clock struct {
	skew atomic.Int64 // the database's clock minus ours, in nanoseconds
}

// Now is the database's time, if neither clock has been set since the last Sync or Observe.
func (c *Clock) Now() time.Time { return time.Now().Round(0).Add(time.Duration(c.skew.Load())) }

// Sync asks the database for the time.
func (c *Clock) Sync(ctx context.Context, db *DB) error {
	var millis int64
	asked := time.Now()
	if err := db.WithContext(ctx).Raw("SELECT ?", NowMillis(db.DB)).Scan(&millis).Error; err != nil {
		return fmt.Errorf("read the database's clock: %w", err)
	}
	c.Observe(millis, asked, time.Now())
	return nil
}

// Observe takes a value of NowMillis that was read between two local times. It assumes the
// smallest skew that fits, so a slow query does not move a clock that is right.
func (c *Clock) Observe(millis int64, asked, answered time.Time) {
	least, most := time.UnixMilli(millis).Sub(answered), time.UnixMilli(millis+1).Sub(asked)
	c.skew.Store(int64(min(max(0, least), most)))
}
