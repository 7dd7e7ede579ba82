package deadletter

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
)

const (
	defaultPageSize = 50
	maxPageSize     = 1000
)

var errBadCursor = errors.New(`must be the "next" of an earlier page`)

// query is the query string of a request for a list or a summary.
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
		httpserve.Parameter{Name: "job", Set: q.setJob},
		httpserve.Parameter{Name: "from_job", Set: q.setFromJob},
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
		return errBadCursor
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

func (f *filter) setJob(value string) (err error) {
	f.job, err = parseJobID(value)
	return err
}

func (f *filter) setFromJob(value string) (err error) {
	f.FromJob, err = parseJobID(value)
	return err
}

func parseJobID(value string) (int64, error) {
	id, err := strconv.ParseInt(value, 10, 64)
	if err != nil || id < 1 {
		return 0, errors.New("must be a job's id, which is a number from 1 up")
	}
	return id, nil
}

// jobCursor is a place in the list of jobs. It says whether its job was running, since that may have changed by the next page.
type jobCursor struct {
	id      int64
	running bool
}

const runningCursorPrefix = "running-"

func cursorAt(j job) string {
	if j.State == jobRunning {
		return runningCursorPrefix + strconv.FormatInt(j.ID, 10)
	}
	return strconv.FormatInt(j.ID, 10)
}

func (c *jobCursor) set(value string) (err error) {
	value, c.running = strings.CutPrefix(strings.ToLower(value), runningCursorPrefix)
	if c.id, err = parseJobID(value); err != nil {
		return errBadCursor
	}
	return nil
}

func parseTime(value string) (millis.Time, error) {
	t, err := httpserve.ParseWhen(value)
	return max(millis.Of(t), 1), err // 0 would mean no filter
}
