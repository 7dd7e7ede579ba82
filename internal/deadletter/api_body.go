package deadletter

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strconv"
	"strings"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
)

const maxReasonBytes = 1000

// actor says who acts and why. It is part of the body of every POST.
type actor struct {
	By       string `json:"by"`
	Reason   string `json:"reason"`
	AllowOld bool   `json:"allow_old"`
}

// toAction checks the fields. A caller who gives no name is recorded by address.
func (a actor) toAction(r *http.Request) (action, error) {
	if err := text.Check(a.By, maxNameBytes); err != nil {
		return action{}, httpserve.FieldProblem(http.StatusUnprocessableEntity, "by", err)
	}
	if err := text.Check(a.Reason, maxReasonBytes); err != nil {
		return action{}, httpserve.FieldProblem(http.StatusUnprocessableEntity, "reason", err)
	}
	return action{
		By:       text.Clean(cmp.Or(strings.TrimSpace(a.By), addressOf(r)), math.MaxInt),
		Reason:   text.Clean(strings.TrimSpace(a.Reason), math.MaxInt),
		AllowOld: a.AllowOld,
	}, nil
}

func addressOf(r *http.Request) string {
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	return cmp.Or(address, "unknown")
}

// readAction reads a request about the one letter or job in its path.
func readAction(w http.ResponseWriter, r *http.Request) (id int64, act action, err error) {
	if id, err = pathID(r); err != nil {
		return 0, action{}, err
	}
	var body actor
	if err := readBody(w, r, &body); err != nil {
		return 0, action{}, err
	}
	act, err = body.toAction(r)
	return id, act, err
}

// readResolution reads a request to resolve the letter in its path.
func readResolution(w http.ResponseWriter, r *http.Request) (id int64, act action, err error) {
	const status = http.StatusUnprocessableEntity
	if id, err = pathID(r); err != nil {
		return 0, act, err
	}
	var body struct {
		actor
		Outcome     string `json:"outcome"`
		ProviderRef string `json:"provider_ref"`
	}
	if err := readBody(w, r, &body); err != nil {
		return 0, act, err
	}
	if act, err = body.toAction(r); err != nil {
		return 0, act, err
	}
	act.Outcome, act.ProviderRef = strings.ToLower(strings.TrimSpace(body.Outcome)), strings.TrimSpace(body.ProviderRef)
	switch {
	case resolutions[act.Outcome] == "":
		err = httpserve.FieldProblem(status, "outcome", errors.New("must be paid, failed or unrelated"))
	case act.Outcome == paymentPaid && act.ProviderRef == "":
		err = httpserve.FieldProblem(status, "provider_ref", errors.New("must name the provider's charge that paid the order"))
	case text.Clean(act.ProviderRef, maxNameBytes) != act.ProviderRef:
		err = httpserve.FieldProblem(status, "provider_ref", fmt.Errorf("must be up to %d bytes of printable text", maxNameBytes))
	}
	return id, act, err
}

// bulkBody is the body of a request for a job.
type bulkBody struct {
	actor
	Cause   string `json:"cause"`
	OrderID string `json:"order_id"`
	Since   string `json:"since"`
	Until   string `json:"until"`
	InDoubt *bool  `json:"in_doubt"`
	FromJob string `json:"from_job"`
	All     bool   `json:"all"`
	Limit   *int   `json:"limit"`
	Rate    *int   `json:"rate"`
	DryRun  bool   `json:"dry_run"`
	Plan    string `json:"plan"`
}

func (b bulkBody) toJobRequest(actionName string, r *http.Request) (jobRequest, error) {
	const status = http.StatusUnprocessableEntity
	act, err := b.toAction(r)
	if err != nil {
		return jobRequest{}, err
	}
	req := jobRequest{address: addressOf(r), job: job{
		Action: actionName, Filter: filter{InDoubt: b.InDoubt}, Rate: defaultDiscardRate,
		By: act.By, Reason: act.Reason, AllowOld: act.AllowOld,
		Plan: strings.ToUpper(strings.TrimSpace(b.Plan)), IdempotencyKey: strings.TrimSpace(r.Header.Get("Idempotency-Key")),
	}}
	if b.Limit != nil {
		req.limit = *b.Limit
	}
	if b.Rate != nil {
		req.Rate = *b.Rate
	}
	for _, field := range []struct {
		name, value string
		set         func(string) error
	}{
		{"cause", b.Cause, req.Filter.setCause},
		{"order_id", b.OrderID, req.Filter.setOrderID},
		{"since", b.Since, req.Filter.setSince},
		{"until", b.Until, req.Filter.setUntil},
		{"from_job", b.FromJob, req.Filter.setFromJob},
	} {
		if value := strings.TrimSpace(field.value); value != "" {
			if err := field.set(value); err != nil {
				return req, httpserve.FieldProblem(status, field.name, err)
			}
		}
	}
	for field, value := range map[string]string{"plan": req.Plan, "Idempotency-Key": req.IdempotencyKey} {
		if err := text.Check(value, maxNameBytes); err != nil {
			return req, httpserve.FieldProblem(status, field, err)
		}
	}
	switch {
	case req.Filter == filter{} && !b.All:
		return req, httpserve.FieldProblem(status, "all", fmt.Errorf("must be true to %s every open dead letter; or give cause, order_id, since, until, in_doubt or from_job", actionName))
	case b.Limit != nil && req.limit < 1:
		return req, httpserve.FieldProblem(status, "limit", errors.New("must be at least 1; leave it out to take every letter that matches"))
	case req.Rate < 1 || req.Rate > maxRate:
		return req, httpserve.FieldProblem(status, "rate", fmt.Errorf("must be from 1 to %d letters a second; leave it out for the default", maxRate))
	}

	typed := func(value string) string { return strings.ToLower(strings.TrimSpace(value)) }
	req.filterHash = digest(actionName, req.Filter.Cause, req.Filter.OrderID, typed(b.Since), typed(b.Until), b.InDoubt != nil, b.InDoubt != nil && *b.InDoubt)
	if req.Filter.FromJob != 0 {
		req.filterHash = digest(req.filterHash, req.Filter.FromJob)
	}
	// This hashes b.By, not req.By. Without a name req.By is the caller's address, which can differ when a request is sent again.
	req.RequestHash = digest(req.filterHash, req.limit, req.Rate, strings.TrimSpace(b.By), req.Reason, req.AllowOld)
	if b.Rate == nil && actionName == actionReplay { // only now, because stored hashes were made with the other default
		req.Rate = defaultReplayRate
	}
	return req, nil
}

func pathID(r *http.Request) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimSpace(r.PathValue("id")), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not an id, which is a number: %w", text.Clean(r.PathValue("id"), maxCauseBytes), errNotFound)
	}
	return id, nil
}

// readBody decodes a POST's body into v, and leaves v as it is when there is no body. It refuses a query string:
// if ?dry_run=true were ignored, the caller would start a real job.
func readBody(w http.ResponseWriter, r *http.Request, v any) error {
	if r.URL.RawQuery != "" {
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

// isEmpty reports whether a request has no body. A chunked request states no length, so it peeks at the first byte.
func isEmpty(r *http.Request) bool {
	if r.ContentLength >= 0 {
		return r.ContentLength == 0
	}
	body := bufio.NewReader(r.Body)
	r.Body = io.NopCloser(body)
	_, err := body.Peek(1)
	return errors.Is(err, io.EOF)
}
