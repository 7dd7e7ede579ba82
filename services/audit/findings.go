package audit

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
)

// The report names only the worst findings of each kind. This file lists them all, with the unjudged orders.

const (
	findingsPath    = reportPath + "/findings"
	maxFindingsPage = 1000
	// walkPage is the size of the pages in which all findings are read. It keeps a page small even if each names 100 charges.
	walkPage = 250
)

var errNoFinding = &httpserve.Problem{Status: http.StatusNotFound, Field: "id", Detail: "the audit has no such finding: give a finding's id, not an order's, or else it has cleared by itself"}

// Filter chooses findings. An empty field matches all, except that the state is open by default.
type Filter struct{ Kind, OrderID, State string }

// Page is the answer of GET /v1/audit/findings.
type Page struct {
	Items []Finding `json:"items"`
	Next  *string   `json:"next"`
}

// A Pager gives a page of findings, worst first. after is "" or an earlier page's Next.
type Pager func(ctx context.Context, filter Filter, after string, limit int) (Page, error)

// Each hands over every finding that matches.
func (pager Pager) Each(ctx context.Context, filter Filter, visit func(Finding) error) error {
	for after := new(""); after != nil; {
		page, err := pager(ctx, filter, *after, walkPage)
		if err != nil {
			return err
		}
		for _, f := range page.Items {
			if err := visit(f); err != nil {
				return err
			}
		}
		after = page.Next
	}
	return nil
}

// StoredFindings pages through an audit's database. For a bad argument, its error is an [*httpserve.Problem].
func StoredFindings(db *database.DB) Pager {
	return func(ctx context.Context, filter Filter, after string, limit int) (Page, error) {
		filter, err := filter.Clean()
		if err != nil {
			return Page{}, err
		}
		from, err := parseCursor(after)
		if err != nil {
			return Page{}, err
		}
		found, err := findPage(db.WithContext(ctx), filter, from, limit+1) // the extra one tells whether there is a next page
		if len(found) > limit {
			return Page{found[:limit], new(cursor(found[limit-1]))}, nil
		}
		return Page{Items: found}, err
	}
}

// Clean returns the filter as it is stored, or an [*httpserve.Problem] that names the field at fault.
func (f Filter) Clean() (Filter, error) {
	f = Filter{
		Kind: strings.ToLower(strings.TrimSpace(f.Kind)), OrderID: strings.TrimSpace(f.OrderID),
		State: cmp.Or(strings.ToLower(strings.TrimSpace(f.State)), stateOpen),
	}
	oneOf := func(field string, known []string) error {
		return httpserve.FieldProblem(http.StatusBadRequest, field, errors.New("must be one of "+strings.Join(known, ", ")))
	}
	if known := append(slices.Clone(kinds), unjudged); f.Kind != "" && !slices.Contains(known, f.Kind) {
		return f, oneOf("kind", known)
	}
	if known := []string{stateOpen, stateResolved, stateAny}; !slices.Contains(known, f.State) {
		return f, oneOf("state", known)
	}
	if err := text.Check(f.OrderID, maxIDBytes); err != nil {
		return f, httpserve.FieldProblem(http.StatusBadRequest, "order_id", err)
	}
	return f, nil
}

func (f *Filter) parameters() []httpserve.Parameter {
	return []httpserve.Parameter{textParameter("kind", &f.Kind), textParameter("order_id", &f.OrderID), textParameter("state", &f.State)}
}

func textParameter(name string, to *string) httpserve.Parameter {
	return httpserve.Parameter{Name: name, Set: func(value string) error { *to = value; return nil }}
}

// cursor holds the finding's place in the ranking, so the next page follows on even if that finding has gone.
func cursor(f Finding) string { return strconv.FormatInt(f.Amount, 10) + "." + f.ID }

func parseCursor(after string) (from *Finding, err error) {
	if after == "" {
		return from, nil
	}
	amount, id, _ := strings.Cut(after, ".")
	f, ok := parseFindingID(id)
	if f.Amount, err = strconv.ParseInt(amount, 10, 64); err != nil || !ok {
		return nil, httpserve.FieldProblem(http.StatusBadRequest, "after", errors.New("must be the value of next from an earlier page"))
	}
	return &f, nil
}

func (s *Service) getFindings(_ http.ResponseWriter, r *http.Request) (any, error) {
	var filter Filter
	after, limit := "", maxListed
	if p := httpserve.ParseQuery(r, append(filter.parameters(), httpserve.Limit(&limit, maxFindingsPage), textParameter("after", &after))...); p != nil {
		return nil, p
	}
	return StoredFindings(s.store.db)(r.Context(), filter, after, limit)
}

func (s *Service) getFinding(_ http.ResponseWriter, r *http.Request) (any, error) {
	wanted, ok := parseFindingID(r.PathValue("id"))
	if !ok {
		return nil, errNoFinding
	}
	found, err := findOfOrder(s.store.db.WithContext(r.Context()), wanted.OrderID)
	if i := slices.IndexFunc(found, wanted.same); i >= 0 {
		return found[i], nil
	}
	return nil, cmp.Or[error](err, errNoFinding)
}
