package retry

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
)

const (
	defaultPageSize = 50
	maxPageSize     = 1000
	defaultRate     = 50 // letters a second
	maxRate         = 10_000
	maxReasonBytes  = 1000
)

func pathID(r *http.Request) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimSpace(r.PathValue("id")), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not an id, which is a number: %w", text.Clean(r.PathValue("id"), maxCauseBytes), errNotFound)
	}
	return id, nil
}

type query struct {
	filter
	state string
	after int64
	limit int
}

func parseQuery(r *http.Request) (query, error) {
	q := query{state: stateOpen, limit: defaultPageSize}
	p := httpserve.ParseQuery(r,
		httpserve.Parameter{Name: "state", Set: q.setState},
		httpserve.Parameter{Name: "cause", Set: q.setCause},
		httpserve.Parameter{Name: "order_id", Set: q.setOrderID},
		httpserve.Parameter{Name: "since", Set: q.setSince},
		httpserve.Parameter{Name: "until", Set: q.setUntil},
		httpserve.Parameter{Name: "in_doubt", Set: q.setInDoubt},
		httpserve.Limit(&q.limit, maxPageSize),
		httpserve.Parameter{Name: "after", Set: q.setAfter},
	)
	if p != nil {
		return q, p
	}
	return q, nil
}

func (q *query) setState(value string) error {
	states := []string{stateOpen, stateReplayed, stateDiscarded, stateSettled, stateAny}
	if q.state = strings.ToLower(value); !slices.Contains(states, q.state) {
		return errors.New("must be one of " + strings.Join(states, ", "))
	}
	return nil
}

func (q *query) setAfter(value string) (err error) {
	if q.after, err = strconv.ParseInt(value, 10, 64); err != nil || q.after < 1 {
		return errors.New(`must be the "next" of an earlier page`)
	}
	return nil
}

func (f *filter) setCause(value string) error {
	f.Cause = strings.ToLower(value)
	return text.Check(value, maxCauseBytes)
}

func (f *filter) setOrderID(value string) error {
	f.OrderID = value
	return text.Check(value, maxNameBytes)
}

func (f *filter) setSince(value string) (err error) {
	f.Since, err = parseTime(value)
	return err
}

func (f *filter) setUntil(value string) (err error) {
	f.Until, err = parseTime(value)
	return err
}

func (f *filter) setInDoubt(value string) error {
	inDoubt, err := strconv.ParseBool(value)
	if err != nil {
		return errors.New("must be true or false")
	}
	f.InDoubt = &inDoubt
	return nil
}

// parseTime takes a time, a date (in UTC), or how long ago.
func parseTime(value string) (millis.Time, error) {
	if days, err := strconv.ParseUint(strings.TrimSuffix(strings.ToLower(value), "d"), 10, 16); err == nil && strings.ContainsAny(value, "dD") {
		return millis.Of(time.Now().AddDate(0, 0, -int(days))), nil
	}
	if ago, err := time.ParseDuration(strings.ToLower(value)); err == nil && ago >= 0 {
		return millis.Of(time.Now().Add(-ago)), nil
	}
	if t, err := httpserve.ParseTime(value); err == nil {
		return max(millis.Of(t), 1), nil // 0 would mean no filter
	}
	if t, err := time.Parse(time.DateOnly, value); err == nil {
		return max(millis.Of(t), 1), nil
	}
	return 0, errors.New("must be a time (2026-01-31T12:00:00Z), a date (2026-01-31) or how long ago (90m, 7d)")
}

// readBody leaves v as it is when there is no body.
func readBody(w http.ResponseWriter, r *http.Request, v any) error {
	if r.URL.RawQuery != "" { // think of ?dry_run=true being ignored
		return httpserve.FieldProblem(http.StatusBadRequest, "query", errors.New("is not read here: put the options in a JSON body"))
	}
	if isEmpty(r) {
		return nil
	}
	if p := httpserve.DecodeJSON(w, r, v); p != nil {
		return p
	}
	return nil
}

// isEmpty looks ahead, since a chunked request states no length.
func isEmpty(r *http.Request) bool {
	if r.ContentLength >= 0 {
		return r.ContentLength == 0
	}
	body := bufio.NewReader(r.Body)
	r.Body = io.NopCloser(body)
	_, err := body.Peek(1)
	return errors.Is(err, io.EOF)
}

// signature says who acts and why.
type signature struct {
	By       string `json:"by"`
	Reason   string `json:"reason"`
	AllowOld bool   `json:"allow_old"`
}

func (s signature) who(r *http.Request) (action, error) {
	if err := text.Check(s.By, maxNameBytes); err != nil {
		return action{}, httpserve.FieldProblem(http.StatusUnprocessableEntity, "by", err)
	}
	if err := text.Check(s.Reason, maxReasonBytes); err != nil {
		return action{}, httpserve.FieldProblem(http.StatusUnprocessableEntity, "reason", err)
	}
	return action{
		By:       text.Clean(cmp.Or(strings.TrimSpace(s.By), addressOf(r)), math.MaxInt),
		Reason:   text.Clean(strings.TrimSpace(s.Reason), math.MaxInt),
		AllowOld: s.AllowOld,
	}, nil
}

func addressOf(r *http.Request) string {
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	return cmp.Or(address, "unknown")
}

// readSigned reads a request about the one letter or job in its path.
func readSigned(w http.ResponseWriter, r *http.Request) (id int64, who action, err error) {
	if id, err = pathID(r); err != nil {
		return 0, action{}, err
	}
	var body signature
	if err := readBody(w, r, &body); err != nil {
		return 0, action{}, err
	}
	who, err = body.who(r)
	return id, who, err
}

type bulkRequest struct {
	signature
	Cause   string `json:"cause"`
	OrderID string `json:"order_id"`
	Since   string `json:"since"`
	Until   string `json:"until"`
	InDoubt *bool  `json:"in_doubt"`
	All     bool   `json:"all"`
	Limit   int    `json:"limit"`
	Rate    int    `json:"rate"`
	DryRun  bool   `json:"dry_run"`
	Plan    string `json:"plan"`
}

func (b bulkRequest) submission(name string, r *http.Request) (submission, error) {
	const status = http.StatusUnprocessableEntity
	who, err := b.who(r)
	if err != nil {
		return submission{}, err
	}
	s := submission{limit: b.Limit, address: addressOf(r), job: job{
		Action: name, Filter: filter{InDoubt: b.InDoubt}, Rate: cmp.Or(b.Rate, defaultRate),
		By: who.By, Reason: who.Reason, AllowOld: who.AllowOld,
		Plan: strings.ToUpper(strings.TrimSpace(b.Plan)), IdempotencyKey: strings.TrimSpace(r.Header.Get("Idempotency-Key")),
	}}
	for _, field := range []struct {
		name, value string
		set         func(string) error
	}{
		{"cause", b.Cause, s.Filter.setCause},
		{"order_id", b.OrderID, s.Filter.setOrderID},
		{"since", b.Since, s.Filter.setSince},
		{"until", b.Until, s.Filter.setUntil},
	} {
		if value := strings.TrimSpace(field.value); value != "" {
			if err := field.set(value); err != nil {
				return s, httpserve.FieldProblem(status, field.name, err)
			}
		}
	}
	for field, value := range map[string]string{"plan": s.Plan, "Idempotency-Key": s.IdempotencyKey} {
		if err := text.Check(value, maxNameBytes); err != nil {
			return s, httpserve.FieldProblem(status, field, err)
		}
	}
	switch {
	case s.Filter == filter{} && !b.All:
		return s, httpserve.FieldProblem(status, "all", fmt.Errorf("must be true to %s every open dead letter; or give cause, order_id, since, until or in_doubt", name))
	case b.Limit < 0:
		return s, httpserve.FieldProblem(status, "limit", errors.New("must be positive, or left out"))
	case s.Rate < 1 || s.Rate > maxRate:
		return s, httpserve.FieldProblem(status, "rate", fmt.Errorf("must be from 1 to %d letters a second", maxRate))
	}

	typed := func(value string) string { return strings.ToLower(strings.TrimSpace(value)) }
	s.filterHash = digest(name, s.Filter.Cause, s.Filter.OrderID, typed(b.Since), typed(b.Until), b.InDoubt != nil, b.InDoubt != nil && *b.InDoubt)
	// The name is taken as it was sent: its default is an address, which can differ when a request is sent again.
	s.RequestHash = digest(s.filterHash, s.limit, s.Rate, strings.TrimSpace(b.By), s.Reason, s.AllowOld)
	return s, nil
}

// readResolution reads a request to resolve the letter in its path.
func readResolution(w http.ResponseWriter, r *http.Request) (id int64, who action, err error) {
	const status = http.StatusUnprocessableEntity
	if id, err = pathID(r); err != nil {
		return 0, who, err
	}
	var body struct {
		signature
		Outcome     string `json:"outcome"`
		ProviderRef string `json:"provider_ref"`
	}
	if err := readBody(w, r, &body); err != nil {
		return 0, who, err
	}
	if who, err = body.who(r); err != nil {
		return 0, who, err
	}
	who.Outcome, who.ProviderRef = strings.ToLower(strings.TrimSpace(body.Outcome)), strings.TrimSpace(body.ProviderRef)
	switch {
	case resolutions[who.Outcome] == "":
		err = httpserve.FieldProblem(status, "outcome", errors.New("must be paid, failed or unrelated"))
	case who.Outcome == paymentPaid && who.ProviderRef == "":
		err = httpserve.FieldProblem(status, "provider_ref", errors.New("must name the provider's charge that paid the order"))
	case text.Clean(who.ProviderRef, maxNameBytes) != who.ProviderRef:
		err = httpserve.FieldProblem(status, "provider_ref", fmt.Errorf("must be up to %d bytes of printable text", maxNameBytes))
	}
	return id, who, err
}
