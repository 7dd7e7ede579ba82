package resilience

import (
	"context"
	"errors"
	"fmt"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/millis"
)

// Pause is an operator's latest pause or resume.
type Pause struct {
	ID                int64
	Paused            bool
	ChangedBy, Reason string
	ChangedAt         *time.Time // nil if there has been none
}

// Version differs for every pause and resume. The id alone would not: ids are given out again after a restore.
func (p Pause) Version() string {
	if p.ChangedAt == nil {
		return "0"
	}
	return fmt.Sprintf("%d-%d", p.ID, p.ChangedAt.UnixMicro())
}

// olderThan needs both tests: ids are given out again after a restore, and the times are those of different clocks.
func (p Pause) olderThan(other Pause) bool {
	return p.ChangedAt == nil || p.ID <= other.ID && p.ChangedAt.Before(*other.ChangedAt)
}

// Action is "pause" or "resume".
func (p Pause) Action() string {
	if p.Paused {
		return "pause"
	}
	return "resume"
}

// ErrPauseChanged refuses a pause or a resume whose sender has not seen the one in force.
var ErrPauseChanged = errors.New("charging was paused or resumed meanwhile")

// SetPause stores a pause or a resume, which each instance follows at its next Read. Unless ifVersion is "", it must
// be the version in force. The Pause returned is the one in force afterwards, with ErrPauseChanged too.
func (s Shared) SetPause(ctx context.Context, wanted Pause, ifVersion string) (inForce Pause, err error) {
	const columns = `id, paused, changed_by, reason, changed_at`
	err = s.DB.Write(ctx, func(tx *gorm.DB) error {
		// There is no row to lock, since a change adds one. This lock lets readers pass. A write to SQLite has the whole database to itself.
		if s.DB.Postgres() {
			if err := tx.Exec(`LOCK TABLE payment_pauses IN EXCLUSIVE MODE`).Error; err != nil {
				return err
			}
		}
		if err := tx.Raw(`SELECT ` + columns + ` FROM payment_pauses ORDER BY id DESC LIMIT 1`).Scan(&inForce).Error; err != nil {
			return err
		}
		if ifVersion != "" && ifVersion != inForce.Version() {
			return ErrPauseChanged
		}
		now, changesNothing := time.Now().UTC(), !inForce.Paused && !wanted.Paused
		err := tx.Raw(`INSERT INTO payment_pauses (paused, changed_by, reason, changed_at) VALUES (?, ?, ?, ?) RETURNING `+columns,
			wanted.Paused, wanted.ChangedBy, wanted.Reason, now).Scan(&inForce).Error
		if err != nil || changesNothing {
			return err
		}
		return s.Activity.Add(tx, activity.Entry{At: millis.Of(now), Action: wanted.Action(), By: wanted.ChangedBy, Reason: wanted.Reason})
	})
	return inForce, err
}

// PauseUnlessPaused leaves an operator's own pause, with its reason, as it is.
func (s Shared) PauseUnlessPaused(ctx context.Context, by string) error {
	pause, err := s.Read(ctx)
	if err == nil {
		_, err = s.ensurePaused(ctx, pause, Pause{Paused: true, ChangedBy: by})
	}
	if err == nil {
		_, err = s.Read(ctx)
	}
	return err
}

// ensurePaused stores wanted unless a pause is in force. Of several instances that do so at once, one stores it.
func (s Shared) ensurePaused(ctx context.Context, inForce, wanted Pause) (_ Pause, err error) {
	for !inForce.Paused {
		if inForce, err = s.SetPause(ctx, wanted, inForce.Version()); err != nil && !errors.Is(err, ErrPauseChanged) {
			return wanted, fmt.Errorf("pause charging: %w", err)
		}
	}
	return inForce, nil
}
