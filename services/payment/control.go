package payment

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
)

const (
	syncInterval   = time.Second
	maxReasonBytes = 1000
)

// control is what all instances share: the pause in force, and the evidence that
// the provider is answering.
type control struct {
	PauseID           int64
	Paused            bool
	ChangedBy, Reason string
	ChangedAt         *time.Time
	// These are Unix milliseconds on the database's clock, the only one that all instances share.
	CreateMs, ConfirmMs, NowMs int64

	asked, answered time.Time // NowMs was read between these two, on the gate's clock
}

// toLocal and toShared convert the time of some evidence by its age. Both err towards older, so
// an answer from before an outage never passes for one during it.
func (c control) toLocal(ms int64) time.Time {
	if ms <= 0 || ms > c.NowMs {
		return time.Time{} // there is none, or a wrong clock wrote it
	}
	return c.asked.Add(-time.Duration(c.NowMs+1-ms) * time.Millisecond)
}

func (c control) toShared(t time.Time) int64 {
	return max(0, c.NowMs-1-max(0, c.answered.Sub(t).Milliseconds()))
}

// newest is what to store in the place of stored, given this instance's own evidence.
func (c control) newest(stored int64, ours time.Time) int64 {
	if stored > c.NowMs {
		return c.toShared(ours)
	}
	return max(stored, c.toShared(ours))
}

// readControl reads the shared state and puts it into force here.
func (s *Service) readControl(ctx context.Context) (control, error) {
	var c control
	asked := s.gate.now()
	err := s.deps.DB.WithContext(ctx).Raw(`
		SELECT p.id AS pause_id, p.paused, p.changed_by, p.reason, p.changed_at, e.create_ms, e.confirm_ms, ? AS now_ms
		FROM payment_evidence e LEFT JOIN payment_pauses p ON p.id = (SELECT max(id) FROM payment_pauses)`,
		database.NowMillis(s.deps.DB.DB)).Scan(&c).Error
	if err != nil {
		return control{}, fmt.Errorf("read whether charging is paused: %w", err)
	}
	c.asked, c.answered = asked, s.gate.now()
	s.clock.Observe(c.NowMs, c.asked, c.answered)

	var changed bool
	s.gate.update(func(now time.Time) {
		s.gate.breaker.learn(now, evidence{Create: c.toLocal(c.CreateMs), Confirm: c.toLocal(c.ConfirmMs)})
		if c.PauseID > s.gate.pauseID { // a slow read must not undo a newer one
			changed = s.gate.paused != c.Paused
			s.gate.pauseID, s.gate.paused = c.PauseID, c.Paused
		}
	})
	if changed {
		s.log.InfoContext(ctx, "charging was switched", "paused", c.Paused, "by", c.ChangedBy, "reason", c.Reason)
	}
	return c, nil
}

// syncControl reads the shared state, and adds this instance's evidence if it is newer.
func (s *Service) syncControl(ctx context.Context) error {
	ours := s.gate.status().evidence
	c, err := s.readControl(ctx)
	create, confirm := c.newest(c.CreateMs, ours.Create), c.newest(c.ConfirmMs, ours.Confirm)
	if err != nil || create == c.CreateMs && confirm == c.ConfirmMs {
		return err
	}
	return s.deps.DB.Write(ctx, func(tx *gorm.DB) error {
		return tx.Exec(`UPDATE payment_evidence SET create_ms = ?, confirm_ms = ?`, create, confirm).Error
	})
}

// watchControl syncs until ctx ends. While the database is away, the last state holds.
func (s *Service) watchControl(ctx context.Context) {
	wasOpen, wasFailing := false, false
	for backoff.Sleep(ctx, syncInterval) == nil {
		err := s.syncControl(ctx)
		if err != nil && !wasFailing && ctx.Err() == nil {
			s.log.WarnContext(ctx, "cannot see pauses and resumes until the database is back", "error", err)
		}
		open := s.gate.status().breaker == breakerOpen
		if open && !wasOpen {
			s.log.WarnContext(ctx, "the breaker is open: payments wait for the provider")
		} else if wasOpen && !open {
			s.log.InfoContext(ctx, "the breaker has closed")
		}
		wasOpen, wasFailing = open, err != nil
	}
}

// charging is the answer of /v1/charging. The breaker and the count of waiting
// payments are those of the instance that answers.
type charging struct {
	Paused  bool         `json:"paused"`
	By      string       `json:"by"`
	Reason  string       `json:"reason"`
	Since   *time.Time   `json:"since"`
	Breaker breakerState `json:"breaker"`
	Waiting int          `json:"waiting"`
}

func (s *Service) getCharging(w http.ResponseWriter, r *http.Request) {
	c, err := s.readControl(r.Context())
	if err != nil {
		s.databaseAway(w, r, err)
		return
	}
	gate := s.gate.status()
	httpserve.WriteJSON(w, http.StatusOK, charging{
		Paused: c.Paused, By: c.ChangedBy, Reason: c.Reason, Since: c.ChangedAt, Breaker: gate.breaker, Waiting: gate.waiting,
	})
}

func (s *Service) putCharging(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Paused *bool  `json:"paused"`
		By     string `json:"by"`
		Reason string `json:"reason"`
	}
	if problem := httpserve.DecodeJSON(w, r, &body); problem != nil {
		httpserve.WriteProblem(w, *problem)
		return
	}
	refuse := func(field, detail string) {
		httpserve.WriteProblem(w, httpserve.Problem{Status: http.StatusUnprocessableEntity, Field: field, Detail: field + " " + detail})
	}
	if body.Paused == nil {
		refuse("paused", "is required: true to pause charging, false to resume it")
		return
	}
	if err := text.Check(body.By, maxFieldBytes); err != nil {
		refuse("by", err.Error())
		return
	}
	if err := text.Check(body.Reason, maxReasonBytes); err != nil {
		refuse("reason", err.Error())
		return
	}

	by := cmp.Or(strings.TrimSpace(body.By), "operator")
	err := s.deps.DB.Write(r.Context(), func(tx *gorm.DB) error {
		return tx.Exec(`INSERT INTO payment_pauses (paused, changed_by, reason, changed_at) VALUES (?, ?, ?, ?)`,
			*body.Paused, by, strings.TrimSpace(body.Reason), time.Now().UTC()).Error
	})
	if err != nil {
		s.databaseAway(w, r, err)
		return
	}
	s.getCharging(w, r)
}
