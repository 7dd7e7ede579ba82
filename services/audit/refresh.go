package audit

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"example.com/payonce/internal/apiclient"
	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/millis"
)

// Reading the report never calls the provider, so pages and scrapes cost nothing. A person who wants
// to know now asks for a refresh. That goes through the database, since another instance may be the reader.

const (
	refreshPath = reportPath + "/refresh"
	refreshWait = 20 * time.Second
)

type refreshAnswer struct {
	AskedAt time.Time `json:"asked_at"`
}

func (s *Service) postRefresh(w http.ResponseWriter, r *http.Request) {
	now := millis.Now()
	if err := s.store.db.WithContext(r.Context()).Exec(`UPDATE audit_refresh SET asked_at = ? WHERE asked_at < ?`, now, now).Error; err != nil {
		s.unavailable(w, r, err)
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

// FetchReport has the audit that runs at a URL read its sources, and returns its report once it has.
// If it does not get to the provider in time, that source has an error.
func FetchReport(ctx context.Context, url, adminKey string) (*Report, error) {
	service, err := newEndpoint("--url", url, adminKey)
	if err != nil {
		return nil, err
	}
	defer service.close()

	var refresh refreshAnswer
	err = service.call(ctx, apiclient.Request{Method: http.MethodPost, Path: refreshPath}, &refresh)
	// An earlier release has no such route, and never rests.
	if status := refusalStatus(err); err != nil && status != http.StatusNotFound && status != http.StatusMethodNotAllowed {
		return nil, err
	}
	for deadline := time.Now().Add(refreshWait); ; {
		var report Report
		if err := service.get(ctx, reportPath, nil, &report); err != nil {
			return nil, err
		}
		if len(report.Sources) == 0 {
			return nil, service.unexpected(reportPath)
		}
		isStale := func(s Source) bool {
			return s.Error == "" && (s.ReadThrough.Before(refresh.AskedAt) || s.Name == providerSource && report.Refreshed.Before(refresh.AskedAt))
		}
		if refresh.AskedAt.IsZero() || !slices.ContainsFunc(report.Sources, isStale) {
			return &report, nil
		}
		if time.Now().After(deadline) {
			for i, s := range report.Sources {
				if s.Name == providerSource && isStale(s) {
					report.Sources[i].Error = fmt.Sprintf("the audit did not get to the present in %s: ask again", refreshWait)
				}
			}
			return &report, nil
		}
		if err := backoff.Sleep(ctx, 200*time.Millisecond); err != nil {
			return nil, err
		}
	}
}
