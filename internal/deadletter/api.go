package deadletter

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
)

func (s *Service) routes() map[string]httpserve.Route {
	return map[string]httpserve.Route{
		"GET /v1/dead-letters":                        s.serveList,
		"GET /v1/dead-letters/summary":                s.serveSummary,
		"GET /v1/dead-letters/{id}":                   s.serveLetter,
		"POST /v1/dead-letters/{id}/replay":           s.serveAction(readAction, s.replay),
		"POST /v1/dead-letters/{id}/discard":          s.serveAction(readAction, s.discard),
		"POST /v1/dead-letters/{id}/resolve":          s.serveAction(readResolution, s.resolve),
		"POST /v1/dead-letters/replay":                s.serveBulk(actionReplay),
		"POST /v1/dead-letters/discard":               s.serveBulk(actionDiscard),
		"GET /v1/dead-letters/jobs":                   s.serveJobs,
		"GET /v1/dead-letters/jobs/{id}":              s.serveJob,
		"POST /v1/dead-letters/jobs/{id}/cancel":      s.serveCancel,
		"POST /v1/dead-letters/jobs/{id}/acknowledge": s.serveAcknowledge,
	}
}

// monitored refuses changes during an alarm, when a letter that looks open may have been replayed or discarded.
func (s *Service) monitored(route httpserve.Route) httpserve.Route {
	return func(w http.ResponseWriter, r *http.Request) (any, error) {
		if r.Method == http.MethodPost {
			if err := s.monitor.ErrNow(r.Context()); err != nil {
				return nil, err
			}
			defer s.monitor.Wrote()
		}
		return route(w, r)
	}
}

func (s *Service) serveList(_ http.ResponseWriter, r *http.Request) (any, error) {
	q, err := parseQuery(r)
	if err != nil {
		return nil, err
	}
	return findPage(s.db.WithContext(r.Context()), q.state, q.filter, q.after, q.limit)
}

func (s *Service) serveSummary(_ http.ResponseWriter, r *http.Request) (any, error) {
	q, err := parseQuery(r)
	if err != nil {
		return nil, err
	}
	return s.summarize(r.Context(), q.state, q.filter)
}

func (s *Service) serveLetter(_ http.ResponseWriter, r *http.Request) (any, error) {
	id, err := pathID(r)
	if err != nil {
		return nil, err
	}
	return s.show(r.Context(), id)
}

// serveAction makes the route for a replay, a discard or a resolution of one letter.
func (s *Service) serveAction(
	read func(http.ResponseWriter, *http.Request) (int64, action, error),
	perform func(context.Context, int64, action) (letter, error),
) httpserve.Route {
	return func(w http.ResponseWriter, r *http.Request) (any, error) {
		id, act, err := read(w, r)
		if err != nil {
			return nil, err
		}
		l, err := s.followJoins(r.Context(), id)
		if err != nil {
			return nil, err
		}
		if l, err = perform(r.Context(), l.ID, act); err == nil && l.State != stateOpen {
			s.log.InfoContext(r.Context(), "dead letter closed", "id", l.ID, "order_id", l.OrderID, "state", l.State, "by", act.By, "reason", act.Reason)
		}
		return l, err
	}
}

// followJoins finds the letter that an action on id is meant for: that letter itself, or the one that it has joined.
func (s *Service) followJoins(ctx context.Context, id int64) (letter, error) {
	if err := s.upgradeOldLetters(ctx); err != nil {
		return letter{}, err
	}
	for {
		l, err := findLetter(s.db.WithContext(ctx), id)
		if err != nil || l.State != stateJoined {
			return l, err
		}
		id = l.JoinedTo // always a lower id, so the loop ends
	}
}

// serveBulk makes the route that starts a job, or answers its dry run.
func (s *Service) serveBulk(actionName string) httpserve.Route {
	return func(w http.ResponseWriter, r *http.Request) (any, error) {
		var body bulkBody
		if err := readBody(w, r, &body); err != nil {
			return nil, err
		}
		req, err := body.toJobRequest(actionName, r)
		if err != nil {
			return nil, err
		}
		if err := s.upgradeOldLetters(r.Context()); err != nil {
			return nil, err
		}
		if body.DryRun {
			return s.previewJob(r.Context(), req)
		}
		j, err := s.startJob(r.Context(), req)
		return httpserve.Accepted{Location: fmt.Sprint("/v1/dead-letters/jobs/", j.ID), Body: j}, err
	}
}

type jobPage struct {
	Items []job   `json:"items"`
	Next  *string `json:"next"` // null on the last page
}

func (s *Service) serveJobs(_ http.ResponseWriter, r *http.Request) (any, error) {
	after, limit := jobCursor{}, defaultPageSize
	if p := httpserve.ParseQuery(r, httpserve.Limit(&limit, maxPageSize), httpserve.Parameter{Name: "after", Set: after.set}); p != nil {
		return nil, p
	}
	jobs, err := findJobs(s.db.WithContext(r.Context()), after, limit+1) // the extra one tells whether there is a next page
	if len(jobs) > limit {
		return jobPage{jobs[:limit], new(cursorAt(jobs[limit-1]))}, err
	}
	return jobPage{Items: jobs}, err
}

func (s *Service) serveJob(_ http.ResponseWriter, r *http.Request) (any, error) {
	id, err := pathID(r)
	if err != nil {
		return nil, err
	}
	return findJob(s.db.WithContext(r.Context()), id)
}

// serveAcknowledge records that a job's caller has received the answer that started it. Once the job has ended, the
// same request then starts a new job instead of being taken for a repeat.
func (s *Service) serveAcknowledge(w http.ResponseWriter, r *http.Request) (any, error) {
	id, _, err := readAction(w, r)
	if err != nil {
		return nil, err
	}
	if err := s.db.Write(r.Context(), func(tx *gorm.DB) error { return markAcknowledged(tx, id) }); err != nil {
		return nil, err
	}
	return findJob(s.db.WithContext(r.Context()), id)
}

func (s *Service) serveCancel(w http.ResponseWriter, r *http.Request) (any, error) {
	id, act, err := readAction(w, r)
	if err != nil {
		return nil, err
	}
	return s.cancelJob(r.Context(), id, act)
}

// problemFor chooses the answer for a route's error.
func (s *Service) problemFor(r *http.Request, err error) *httpserve.Problem {
	p := &httpserve.Problem{Detail: text.Clean(err.Error(), 2*maxErrorBytes)}
	switch {
	case errors.Is(err, errNotFound):
		p.Status = http.StatusNotFound
	case errors.Is(err, errConflict), errors.Is(err, errNeedsOperator):
		p.Status = http.StatusConflict
	case errors.Is(err, ErrContradicted), errors.Is(err, errNoPayment):
		p.Status = http.StatusUnprocessableEntity
	case errors.Is(err, errTooOld):
		p.Status, p.Field = http.StatusUnprocessableEntity, "allow_old"
	case errors.Is(err, errUnknownPlan):
		return httpserve.FieldProblem(http.StatusUnprocessableEntity, "plan", err)
	case errors.Is(err, errKeyReused):
		return httpserve.FieldProblem(http.StatusUnprocessableEntity, "Idempotency-Key", err)
	case errors.Is(err, errTooManyJobs):
		p.Status = http.StatusTooManyRequests
	case errors.Is(err, errNotEnded), database.Refused(err): // for a refused row, the detail names the constraint
		p.Status = http.StatusServiceUnavailable
	default:
		if r.Context().Err() == nil {
			s.outageLog.Do(func() {
				s.log.ErrorContext(r.Context(), "dead-letter request failed", "route", r.Pattern, "error", err)
			})
		}
		p.Status, p.Detail = http.StatusServiceUnavailable, "the dead-letter store is not available; try again (the server's log has the cause)"
	}
	return p
}
