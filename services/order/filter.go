package order

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
	"example.com/payonce/schemas"
)

const (
	defaultLimit = 100
	maxLimit     = 1000
)

// A filter selects a page of orders. Its zero fields select all.
type filter struct {
	status                             status
	phase                              schemas.Phase
	customerID, reference, failureCode string
	completedFrom                      time.Time
	terms                              []string // of a search

	// Ids sort by the time of their creation, so these two serve for both paging and times. Neither is included.
	afterID, beforeID string
	newestFirst       bool
	limit             int
}

// readFilter reads the query of a request for a list of orders.
func readFilter(r *http.Request) (filter, *httpserve.Problem) {
	f := filter{limit: defaultLimit}
	var cursor string
	p := httpserve.ParseQuery(r,
		httpserve.Parameter{Name: "q", Set: f.setSearch},
		httpserve.Parameter{Name: "status", Set: f.setStatus},
		httpserve.Parameter{Name: "phase", Set: f.setPhase},
		textParameter("customer_id", &f.customerID),
		textParameter("reference", &f.reference),
		textParameter("failure_code", &f.failureCode),
		timeParameter("created_from", func(t time.Time) { f.afterID = firstIDAt(t) }),
		timeParameter("created_to", func(t time.Time) { f.beforeID = firstIDAt(t) }),
		timeParameter("completed_from", func(t time.Time) { f.completedFrom = t.UTC() }),
		httpserve.Parameter{Name: "order", Set: f.setOrder},
		httpserve.Parameter{Name: "after", Set: func(value string) error {
			var ok bool
			if cursor, ok = parseID(value); !ok {
				return errors.New("must be an order id, such as the last page's next")
			}
			return nil
		}},
		httpserve.Limit(&f.limit, maxLimit),
	)
	// A shop's unset variable would otherwise list other invoices' orders as its own.
	if p == nil && f.reference == "" && r.URL.Query().Has("reference") {
		p = badRequest("reference", "is empty: leave it out to list all orders")
	}
	f.failureCode = strings.ToLower(f.failureCode)
	if !f.newestFirst {
		f.afterID = max(f.afterID, cursor)
	} else if cursor != "" && (f.beforeID == "" || cursor < f.beforeID) {
		f.beforeID = cursor
	}
	return f, p
}

func textParameter(name string, into *string) httpserve.Parameter {
	return httpserve.Parameter{Name: name, Set: func(value string) error {
		*into = value
		return text.Check(value, maxTextBytes)
	}}
}

func timeParameter(name string, set func(time.Time)) httpserve.Parameter {
	return httpserve.Parameter{Name: name, Set: func(value string) error {
		t, err := httpserve.ParseWhen(value)
		set(t)
		return err
	}}
}

func (f *filter) setSearch(value string) error {
	if err := text.Check(value, maxSearchBytes); err != nil {
		return err
	}
	f.terms = searchTerms(value)
	return nil
}

func (f *filter) setStatus(value string) error {
	f.status = status(strings.ToLower(value))
	if _, known := statusConditions[f.status]; !known {
		return errors.New("must be pending, paid or failed")
	}
	return nil
}

var phases = []schemas.Phase{
	schemas.PhaseScheduled, schemas.PhaseRequiresAction, schemas.PhaseProcessing, schemas.PhaseAuthorized, schemas.PhaseDeadLetter,
}

func (f *filter) setPhase(value string) error {
	if f.phase = schemas.Phase(strings.ToLower(value)); !slices.Contains(phases, f.phase) {
		return errors.New("must be scheduled, requires_action, processing, authorized or dead_letter")
	}
	return nil
}

func (f *filter) setOrder(value string) error {
	if f.newestFirst = strings.EqualFold(value, "desc"); !f.newestFirst && !strings.EqualFold(value, "asc") {
		return errors.New("must be asc (oldest first) or desc (newest first)")
	}
	return nil
}
