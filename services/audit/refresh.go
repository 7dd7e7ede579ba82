package audit

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/millis"
)

// Reading the report never calls the provider, so pages and scrapes cost nothing. A person who wants
// to know now asks for a refresh. That goes through the database, since another instance may be the reader.

const refreshPath = reportPath + "/refresh"

type refreshAnswer struct {
	AskedAt time.Time `json:"asked_at"`
}

func (s *Service) postRefresh(w http.ResponseWriter, r *http.Request) {
	now := millis.Now()
	if err := s.store.db.WithContext(r.Context()).Exec(`UPDATE audit_refresh SET asked_at = ? WHERE asked_at < ?`, now, now).Error; err != nil {
		httpserve.WriteProblem(w, *s.problemFor(r, err))
		return
	}
	httpserve.WriteJSON(w, http.StatusAccepted, refreshAnswer{now.Time()})
}

func (s store) refreshAskedAt(ctx context.Context) (millis.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var at int64
	if err := s.db.WithContext(ctx).Raw(`SELECT asked_at FROM audit_refresh`).Scan(&at).Error; err != nil {
		return 0, fmt.Errorf("read the audit's last request for a refresh: %w", err)
	}
	return millis.Time(at), nil
}
