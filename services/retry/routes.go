package retry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
)

func (o *office) mount(srv *httpserve.Server) {
	for pattern, route := range map[string]httpserve.Route{
		"GET /v1/dead-letters":                        o.serveList,
		"GET /v1/dead-letters/summary":                o.serveSummary,
		"GET /v1/dead-letters/{id}":                   o.serveLetter,
		"POST /v1/dead-letters/{id}/replay":           o.serveAction(readSigned, o.replay),
		"POST /v1/dead-letters/{id}/discard":          o.serveAction(readSigned, o.discard),
		"POST /v1/dead-letters/{id}/resolve":          o.serveAction(readResolution, o.resolve),
		"POST /v1/dead-letters/replay":                o.serveBulk(actionReplay),
		"POST /v1/dead-letters/discard":               o.serveBulk(actionDiscard),
		"GET /v1/dead-letters/jobs":                   o.serveJobs,
		"GET /v1/dead-letters/jobs/{id}":              o.serveJob,
		"POST /v1/dead-letters/jobs/{id}/cancel":      o.serveCancel,
		"POST /v1/dead-letters/jobs/{id}/acknowledge": o.serveAcknowledge,
	} {
		srv.Handle(httpserve.Operator, pattern, httpserve.JSON(route, o.problemFor))
	}
}

func (o *office) problemFor(r *http.Request, err error) *httpserve.Problem {
	p := &httpserve.Problem{Detail: text.Clean(err.Error(), 2*maxErrorBytes)}
	switch {
	case errors.Is(err, errNotFound):
		p.Status = http.StatusNotFound
	case errors.Is(err, errTaken), errors.Is(err, errNeedsPerson):
		p.Status = http.StatusConflict
	case errors.Is(err, deadletter.ErrContradicted), errors.Is(err, errNoPayment):
		p.Status = http.StatusUnprocessableEntity
	case errors.Is(err, errTooOld):
		p.Status, p.Field = http.StatusUnprocessableEntity, "allow_old"
	case errors.Is(err, errTooManyJobs):
		p.Status = http.StatusTooManyRequests
	case errors.Is(err, errNotEnded), database.Refused(err): // the detail names the rule that the row breaks
		p.Status = http.StatusServiceUnavailable
	default:
		if r.Context().Err() == nil {
			o.outageLog.Do(func() {
				o.log.ErrorContext(r.Context(), "dead-letter request failed", "route", r.Pattern, "error", err)
			})
		}
		p.Status, p.Detail = http.StatusServiceUnavailable, "the dead-letter store is not available; try again (the server's log has the cause)"
	}
	return p
}

func (o *office) serveList(_ http.ResponseWriter, r *http.Request) (any, error) {
	q, err := parseQuery(r)
	if err != nil {
		return nil, err
	}
	return o.list(r.Context(), q.state, q.filter, q.after, q.limit)
}

func (o *office) serveSummary(_ http.ResponseWriter, r *http.Request) (any, error) {
	q, err := parseQuery(r)
	if err != nil {
		return nil, err
	}
	return o.summarize(r.Context(), q.state, q.filter)
}

func (o *office) serveLetter(_ http.ResponseWriter, r *http.Request) (any, error) {
	id, err := pathID(r)
	if err != nil {
		return nil, err
	}
	return o.show(r.Context(), id)
}

func (o *office) serveAction(
	read func(http.ResponseWriter, *http.Request) (int64, action, error), act func(context.Context, int64, action) (letter, error),
) httpserve.Route {
	return func(w http.ResponseWriter, r *http.Request) (any, error) {
		id, who, err := read(w, r)
		if err != nil {
			return nil, err
		}
		l, err := o.target(r.Context(), id)
		if err != nil {
			return nil, err
		}
		if l, err = act(r.Context(), l.ID, who); err == nil && l.State != stateOpen {
			o.log.InfoContext(r.Context(), "dead letter closed", "id", l.ID, "order_id", l.OrderID, "state", l.State, "by", who.By, "reason", who.Reason)
		}
		return l, err
	}
}

func (o *office) serveBulk(name string) httpserve.Route {
	return func(w http.ResponseWriter, r *http.Request) (any, error) {
		var body bulkRequest
		if err := readBody(w, r, &body); err != nil {
			return nil, err
		}
		s, err := body.submission(name, r)
		if err != nil {
			return nil, err
		}
		if err := o.adopt(r.Context()); err != nil {
			return nil, err
		}
		if body.DryRun {
			return o.preview(r.Context(), s)
		}
		j, err := o.start(r.Context(), s)
		return httpserve.Accepted{Location: fmt.Sprint("/v1/dead-letters/jobs/", j.ID), Body: j}, err
	}
}

// serveJobs lists the running jobs, and then the latest others.
func (o *office) serveJobs(_ http.ResponseWriter, r *http.Request) (any, error) {
	jobs := []job{}
	err := o.db.WithContext(r.Context()).Order("ended_at = 0 DESC, id DESC").Limit(defaultPageSize).Find(&jobs).Error
	return map[string][]job{"items": jobs}, err
}

func (o *office) serveJob(_ http.ResponseWriter, r *http.Request) (any, error) {
	id, err := pathID(r)
	if err != nil {
		return nil, err
	}
	return findJob(o.db.WithContext(r.Context()), id)
}

// serveAcknowledge notes that the answer which started a job has reached its caller, who will not be resending it.
func (o *office) serveAcknowledge(w http.ResponseWriter, r *http.Request) (any, error) {
	id, _, err := readSigned(w, r)
	if err != nil {
		return nil, err
	}
	if err := o.exec(r.Context(), "UPDATE dead_letter_jobs SET acknowledged = ? WHERE id = ?", true, id); err != nil {
		return nil, err
	}
	return findJob(o.db.WithContext(r.Context()), id)
}

func (o *office) serveCancel(w http.ResponseWriter, r *http.Request) (any, error) {
	id, who, err := readSigned(w, r)
	if err != nil {
		return nil, err
	}
	return o.endJob(r.Context(), id, jobCancelled, "cancelled by "+who.By+": "+cmp.Or(who.Reason, "no reason given"))
}
