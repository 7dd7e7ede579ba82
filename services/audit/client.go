package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/payonce/internal/apiclient"
	"example.com/payonce/internal/backoff"
)

const refreshWait = 20 * time.Second

// Client asks an audit that is running.
type Client struct{ service *endpoint }

// NewClient opens no connection. Its errors name the flag --url.
func NewClient(address, adminKey string) (Client, error) {
	service, err := newEndpoint("--url", address, adminKey)
	return Client{service}, err
}

// Close closes the connections that are idle.
func (c Client) Close() { c.service.close() }

// Findings is a [Pager].
func (c Client) Findings(ctx context.Context, filter Filter, after string, limit int) (page Page, err error) {
	query := url.Values{"kind": {filter.Kind}, "order_id": {filter.OrderID}, "state": {filter.State}, "after": {after}, "limit": {strconv.Itoa(limit)}}
	if err = c.service.get(ctx, findingsPath, query, &page); err == nil && page.Items == nil {
		err = c.service.unexpected(findingsPath)
	}
	return page, err
}

// Resolve resolves a finding. It asks only once, since a repeat would be refused as somebody else's resolution.
// The error for a refusal is an [*apiclient.StatusError].
func (c Client) Resolve(ctx context.Context, id string, req ResolveRequest) (f Finding, err error) {
	body, err := json.Marshal(req)
	if err != nil {
		return f, err
	}
	path := findingsPath + "/" + url.PathEscape(strings.TrimSpace(id)) + "/resolve"
	if _, err = c.service.client.Do(ctx, apiclient.Request{Method: http.MethodPost, Path: path, Body: body}, &f); err == nil && f.Resolution == nil {
		err = c.service.unexpected(path)
	}
	return f, err
}

// Report has the audit read its sources, and returns its report once it has.
// If it does not get to the provider or the dead-letter store in time, that source has an error.
func (c Client) Report(ctx context.Context) (*Report, error) {
	var refresh refreshAnswer
	err := c.service.call(ctx, apiclient.Request{Method: http.MethodPost, Path: refreshPath}, &refresh)
	// An earlier release has no such route, and never rests.
	if status := refusalStatus(err); err != nil && status != http.StatusNotFound && status != http.StatusMethodNotAllowed {
		return nil, err
	}
	for deadline := time.Now().Add(refreshWait); ; {
		var report Report
		if err := c.service.get(ctx, reportPath, nil, &report); err != nil {
			return nil, err
		}
		if len(report.Sources) == 0 {
			return nil, c.service.unexpected(reportPath)
		}
		isStale := func(s Source) bool {
			return s.Error == "" && !s.Off && (s.ReadThrough.Before(refresh.AskedAt) || s.Name == providerSource && report.Refreshed.Before(refresh.AskedAt))
		}
		if refresh.AskedAt.IsZero() || !slices.ContainsFunc(report.Sources, isStale) {
			return &report, nil
		}
		if time.Now().After(deadline) {
			for i, s := range report.Sources {
				if (s.Name == providerSource || s.Name == lettersSource) && isStale(s) {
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
