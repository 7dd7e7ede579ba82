package gateway

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"example.com/payonce/internal/backoff"
)

const (
	defaultWait = time.Second
	maxWait     = 30 * time.Second
	// hangUpWait gives the HTTP server time to notice a connection that is already closed.
	hangUpWait = 2 * time.Millisecond
)

// requestedWait is how long the caller will wait for a first record.
func requestedWait(r *http.Request) time.Duration {
	ms, err := strconv.ParseInt(r.URL.Query().Get("timeout"), 10, 64)
	if err != nil || ms < 0 {
		return defaultWait
	}
	return time.Duration(min(ms, maxWait.Milliseconds())) * time.Millisecond
}

// fetch gives records only to an instance's newest fetch. A caller who asks again
// has given up on the earlier request, even if a proxy keeps its connection open.
func (s *Service) fetch(w http.ResponseWriter, r *http.Request) error {
	// The server watches for a closed connection only if it has read the whole body.
	if _, err := readBody(w, r, maxControlBytes); err != nil {
		return err
	}
	newest := s.instances.newFetch(instanceInPath(r))
	return s.onInstance(func(w http.ResponseWriter, r *http.Request, c *consumer) error {
		return s.answerFetch(newest, w, r, c)
	})(w, r)
}

func (s *Service) answerFetch(newest context.Context, w http.ResponseWriter, r *http.Request, c *consumer) error {
	limit, err := s.checkFetch(r, c)
	if err != nil {
		return err
	}
	ctx := r.Context()
	if err := s.autoCommit(ctx, c); err != nil {
		// The next fetch tries again. Until then, a crash only repeats records.
		s.log.DebugContext(ctx, "a gateway consumer did not commit", "error", err)
	}
	wait, cancel := context.WithTimeout(ctx, requestedWait(r))
	defer cancel()
	defer context.AfterFunc(newest, cancel)()
	b, err := s.awaitRecords(ctx, wait, c, limit)
	switch err = cmp.Or(err, ctx.Err()); {
	case err != nil:
	case b.count == 0 || newest.Err() != nil:
		_ = send(w, http.StatusOK, c.format.mediaType(), []byte("[]")) // fails only when the caller has gone
	case deliver(ctx, w, c.format.mediaType(), b.body) == nil:
		for p, share := range b.shares {
			s.metrics.consumed.WithLabelValues(p.topic.name).Add(float64(share.count))
		}
		c.sent(b)
		return nil
	}
	if b.count > 0 {
		c.rewind() // the caller does not have them
	}
	return err
}

// deliver sends records, and fails if the caller is known not to have them.
//
// The first write to a connection that the caller has closed succeeds, and once
// the answer is whole, a closed connection may just as well mean success. So the
// end of the answer is held back for a moment: whoever hangs up before it is
// written cannot have the records.
func deliver(ctx context.Context, w http.ResponseWriter, contentType string, body []byte) error {
	const end = "]\n"
	write := func(part []byte) error {
		if _, err := w.Write(part); err != nil {
			return err
		}
		return http.NewResponseController(w).Flush()
	}
	writeHeader(w, http.StatusOK, contentType, len(body)+len(end))
	if err := write(body); err != nil {
		return err
	}
	if err := backoff.Sleep(ctx, hangUpWait); err != nil {
		return err
	}
	return write([]byte(end))
}

// checkFetch returns the size at which to cut the answer.
func (s *Service) checkFetch(r *http.Request, c *consumer) (int, error) {
	if r.Method == http.MethodHead {
		return 0, refuse(codeMalformed, "records are fetched with GET") // HEAD would throw them away
	}
	if !accepts(r, c.format) {
		return 0, refuse(codeWrongFormat, "this instance's format is %s: set Accept to %s", c.format, c.format.mediaType())
	}
	if c.member == nil && len(c.assigned) == 0 {
		return 0, refuse(codeIllegalState, "the instance reads nothing yet: POST its /subscription or /assignments")
	}
	query := r.URL.Query()
	for _, name := range []string{"timeout", "max_bytes"} {
		if _, err := strconv.ParseInt(query.Get(name), 10, 64); err != nil && query.Has(name) {
			return 0, refuse(codeMalformed, "%s must be a whole number", name)
		}
	}
	if limit, _ := strconv.Atoi(query.Get("max_bytes")); limit > 0 {
		return min(limit, s.cfg.MaxBodyBytes), nil
	}
	return s.cfg.MaxBodyBytes, nil
}

// accepts is false when the caller asks for other formats only.
func accepts(r *http.Request, f format) bool {
	for kind := range strings.SplitSeq(strings.Join(r.Header.Values("Accept"), ","), ",") {
		if asked := formatOf(kind); asked == "" || asked == f {
			return true
		}
	}
	return false
}
