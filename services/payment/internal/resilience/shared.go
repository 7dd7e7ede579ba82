package resilience

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
)

const syncInterval = time.Second

// Shared keeps a Guard in step with those of the other instances, through the database. They share
// the pause, when the provider last answered any of them, and which calls it fails.
type Shared struct {
	Guard *Guard
	DB    *database.DB
	Clock *database.Clock // is given each reading of the database's time
	Log   *slog.Logger

	Activity activity.Log // gets each pause and resume
}

// snapshot is one reading of the shared state.
type snapshot struct {
	Pause
	// These are Unix milliseconds on the database's clock, the only one that all instances share.
	CreateMs, ConfirmMs, NowMs int64
	Health                     string // as stored

	merged          sharedHealth // Health, with what this instance has seen
	asked, answered time.Time    // NowMs was read between these two, on the Guard's clock
}

// toLocal and toShared convert a time between the two clocks by its age. Both round towards
// older, so that an answer from before an outage never passes for one during it.
func (s snapshot) toLocal(ms int64) time.Time {
	if ms <= 0 || ms > s.NowMs {
		return time.Time{} // there is none, or a wrong clock wrote it
	}
	return s.asked.Add(-time.Duration(s.NowMs+1-ms) * time.Millisecond)
}

func (s snapshot) toShared(t time.Time) int64 {
	return max(0, s.NowMs-1-max(0, s.answered.Sub(t).Milliseconds()))
}

// newest is the later of the stored time and this instance's. A stored time in the future is replaced.
func (s snapshot) newest(stored int64, ours time.Time) int64 {
	if stored > s.NowMs {
		return s.toShared(ours)
	}
	return max(stored, s.toShared(ours))
}

// Read puts the shared state into force in this instance.
func (s Shared) Read(ctx context.Context) (Pause, error) {
	state, err := s.read(ctx)
	return state.Pause, err
}

// Status is Read, and also tells how the provider is doing.
func (s Shared) Status(ctx context.Context) (Pause, ProviderHealth, error) {
	state, err := s.read(ctx)
	return state.Pause, state.merged.at(state.NowMs), err
}

func (s Shared) read(ctx context.Context) (snapshot, error) {
	var state snapshot
	g := s.Guard
	var reading int64
	g.update(func(time.Time) { g.readings++; reading = g.readings })
	asked := g.cfg.Now()
	err := s.DB.WithContext(ctx).Raw(`
		SELECT p.id, p.paused, p.changed_by, p.reason, p.changed_at, e.create_ms, e.confirm_ms, e.health, ? AS now_ms
		FROM payment_evidence e LEFT JOIN payment_pauses p ON p.id = (SELECT max(id) FROM payment_pauses)`,
		database.NowMillis(s.DB.DB)).Scan(&state).Error
	if err != nil {
		return snapshot{}, fmt.Errorf("read whether charging is paused: %w", err)
	}
	state.asked, state.answered = asked, g.cfg.Now()
	s.Clock.Observe(state.NowMs, state.asked, state.answered)

	var stored sharedHealth
	_ = json.Unmarshal([]byte(state.Health), &stored) // it is empty at first, and the next Sync replaces what cannot be read
	// An instance of an earlier release shares only these two.
	for group, ms := range [callGroups]int64{allCalls: max(state.CreateMs, state.ConfirmMs), creates: state.CreateMs, confirms: state.ConfirmMs} {
		if ms <= state.NowMs {
			stored[group].AnsweredMs = max(stored[group].AnsweredMs, ms)
		}
	}

	var changed bool
	var lost Pause
	g.update(func(now time.Time) {
		g.breaker.learn(now, LastResponse{Create: state.toLocal(state.CreateMs), Confirm: state.toLocal(state.ConfirmMs)})
		for group := range stored {
			g.health[group].answer(state.toLocal(stored[group].AnsweredMs))
		}
		state.merged = stored.merge(g.health, state)
		switch {
		case reading < g.pauseRead: // a slow read must not undo a newer one
		case g.paused && !state.Paused && state.olderThan(g.pause):
			lost = g.pause
		default:
			changed = g.paused != state.Paused
			g.pause, g.pauseRead, g.paused = state.Pause, reading, state.Paused
		}
	})
	if lost.Paused { // a restore has taken the pause away, and nobody has asked for that
		state.Pause, err = s.ensurePaused(ctx, state.Pause, lost)
		return state, err
	}
	if changed {
		s.Log.InfoContext(ctx, "charging was switched", "paused", state.Paused, "by", state.ChangedBy, "reason", state.Reason)
	}
	return state, nil
}

// Sync is Read, and then stores what this instance has seen of the provider, if that is newer.
func (s Shared) Sync(ctx context.Context) error {
	ours := s.Guard.Status().LastResponse
	state, err := s.read(ctx)
	if err != nil {
		return err
	}
	create, confirm := state.newest(state.CreateMs, ours.Create), state.newest(state.ConfirmMs, ours.Confirm)
	health, err := json.Marshal(state.merged)
	if err != nil || create == state.CreateMs && confirm == state.ConfirmMs && string(health) == state.Health {
		return err
	}
	return s.DB.Write(ctx, func(tx *gorm.DB) error {
		return tx.Exec(`UPDATE payment_evidence SET create_ms = ?, confirm_ms = ?, health = ?`, create, confirm, string(health)).Error
	})
}

// Watch syncs until ctx ends. While the database is away, the last state holds.
func (s Shared) Watch(ctx context.Context) {
	wasOpen, wasFailing := false, false
	for backoff.Tick(ctx, syncInterval) == nil {
		err := s.Sync(ctx)
		if err != nil && !wasFailing && ctx.Err() == nil {
			s.Log.WarnContext(ctx, "cannot see pauses and resumes until the database is back", "error", err)
		}
		open := s.Guard.Status().Breaker == BreakerOpen
		if open && !wasOpen {
			s.Log.WarnContext(ctx, "the breaker is open: payments wait for the provider")
		} else if wasOpen && !open {
			s.Log.InfoContext(ctx, "the breaker has closed")
		}
		wasOpen, wasFailing = open, err != nil
	}
}
