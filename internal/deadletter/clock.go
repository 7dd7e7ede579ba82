package deadletter

import (
	"context"
	"time"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/millis"
)

const clockSyncInterval = 5 * time.Second

// now is the time on the database's clock. Claims, look-ups and dry runs store times that other instances compare
// with their own, so all instances must use one clock.
func (s *Service) now() millis.Time { return millis.Of(s.clock.Now()) }

// syncClock reads the database's clock every few seconds, until ctx ends.
func (s *Service) syncClock(ctx context.Context) {
	for backoff.Tick(ctx, clockSyncInterval) == nil {
		_ = s.clock.Sync(ctx, s.db) // while the database is unavailable, the last reading is used
	}
}
