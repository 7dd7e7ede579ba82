package audit

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
)

// The report names only the oldest findings of each kind. This file lists them all, with the unjudged orders.

const (
	findingsPath    = reportPath + "/findings"
	maxFindingsPage = 1000
)

type findingsPage struct {
	Items []Finding `json:"items"`
	Next  *string   `json:"next"`
}

// cursor tells a finding from every other. The order's id comes last, since only that can hold a slash.
func (f Finding) cursor() string {
	return base64.RawURLEncoding.EncodeToString([]byte(f.Kind + "/" + f.Stage + "/" + f.OrderID))
}

func (s *Service) getFindings(w http.ResponseWriter, r *http.Request) {
	var kind string
	var after Finding
	limit, known := maxListed, append(slices.Clone(kinds), unjudged)
	problem := httpserve.ParseQuery(r, httpserve.Limit(&limit, maxFindingsPage),
		httpserve.Parameter{Name: "kind", Set: func(value string) error {
			if kind = strings.ToLower(value); !slices.Contains(known, kind) {
				return errors.New("must be one of " + strings.Join(known, ", "))
			}
			return nil
		}},
		httpserve.Parameter{Name: "after", Set: func(value string) error {
			decoded, err := base64.RawURLEncoding.DecodeString(value)
			parts := strings.SplitN(string(decoded), "/", 3)
			if err != nil || len(parts) != 3 || slices.ContainsFunc(parts, func(part string) bool { return !usableID(part) }) {
				return errors.New("must be the value of next from an earlier page")
			}
			after = Finding{Kind: parts[0], Stage: parts[1], OrderID: parts[2]}
			return nil
		}})
	if problem != nil {
		httpserve.WriteProblem(w, *problem)
		return
	}
	found, err := s.store.findingsAfter(r.Context(), kind, after, limit+1)
	if err != nil {
		s.unavailable(w, r, err)
		return
	}
	page := findingsPage{Items: found}
	if len(found) > limit {
		page = findingsPage{found[:limit], new(found[limit-1].cursor())}
	}
	httpserve.WriteJSON(w, http.StatusOK, page)
}

// EachFinding hands over every finding in an audit's database, by order id.
func EachFinding(ctx context.Context, db *database.DB, visit func(Finding) error) error {
	for after := (Finding{}); ; {
		found, err := store{db}.findingsAfter(ctx, "", after, maxFindingsPage)
		if err != nil || len(found) == 0 {
			return err
		}
		for _, after = range found {
			if err := visit(after); err != nil {
				return err
			}
		}
	}
}

// FetchFindings is EachFinding for the audit that runs at a URL.
func FetchFindings(ctx context.Context, address, adminKey string, visit func(Finding) error) error {
	service, err := newEndpoint("--url", address, adminKey)
	if err != nil {
		return err
	}
	defer service.close()
	for after := ""; ; {
		var page findingsPage
		if err := service.get(ctx, findingsPath, url.Values{"after": {after}, "limit": {strconv.Itoa(maxFindingsPage)}}, &page); err != nil {
			return err
		}
		for _, finding := range page.Items {
			if err := visit(finding); err != nil {
				return err
			}
		}
		if page.Next == nil {
			return nil
		}
		after = *page.Next
	}
}
