package gateway

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/retrytopic"
	"example.com/payonce/schemas"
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
	if err := s.readAhead(ctx, wait, c); err != nil {
		return err
	}
	body, count, err := render(ctx, c.format, c.ahead, limit)
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if count == 0 || newest.Err() != nil {
		_ = send(w, http.StatusOK, c.format.mediaType(), []byte("[]")) // fails only when the caller has gone
		return nil
	}
	if deliver(ctx, w, c.format.mediaType(), body) == nil {
		for _, record := range c.ahead[:count] {
			s.metrics.consumed.WithLabelValues(record.topic.name).Inc()
		}
		c.sent(count)
	}
	return nil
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
	body = bytes.TrimSuffix(body, []byte("]"))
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

// render writes the first records as a JSON array of about limit bytes. It stops
// before one that it cannot convert, which is an error once that one is first.
// A first record over the limit is sent all the same, or nothing ever would be.
func render(ctx context.Context, f format, records []held, limit int) (body []byte, count int, err error) {
	body = []byte{'['}
	for _, record := range records {
		item, err := renderOne(ctx, f, record)
		if err != nil && count == 0 {
			return nil, 0, err
		}
		if err != nil || count > 0 && len(body)+len(item)+len(",]\n") > limit {
			break
		}
		if count++; count > 1 {
			body = append(body, ',')
		}
		body = append(body, item...)
	}
	return append(body, ']'), count, nil
}

func renderOne(ctx context.Context, f format, record held) ([]byte, error) {
	key, value, err := convert(ctx, f, record)
	if err == nil {
		var item []byte
		item, err = json.Marshal(struct {
			Topic     string `json:"topic"`
			Key       any    `json:"key"`
			Value     any    `json:"value"`
			Partition int32  `json:"partition"`
			Offset    int64  `json:"offset"`
		}{record.topic.name, key, value, record.number, record.Offset}, jsontext.AllowDuplicateNames(true))
		if err == nil {
			return item, nil
		}
		err = errNotText
	}
	if !errors.Is(err, schemas.ErrUndecodable) && !errors.Is(err, errNotText) {
		return nil, err
	}
	failure := refuse(codeConversion, "offset %d in %s cannot be sent as %s (%v): read it as binary, or POST offset %d to /positions to pass it",
		record.Offset, record.partition, f, err, record.Offset+1)
	failure.Position = record.at(record.Offset)
	return nil, failure
}

var errNotText = errors.New("its key is not UTF-8, or its value is not JSON")

// convert returns a key and a value for the JSON encoder, which writes bytes in
// base64 and refuses broken text.
func convert(ctx context.Context, f format, record held) (key, value any, err error) {
	if f == formatBinary {
		if record.Key != nil {
			key = record.Key
		}
		if record.Value != nil {
			value = record.Value
		}
		return key, value, nil
	}

	schemaID := retrytopic.Header(record.Headers, schemas.SchemaIDHeader)
	isAvro := f == formatAvro || schemaID != nil || len(record.Value) > 0 && record.Value[0] == 0 // as no JSON starts
	switch {
	case record.Key == nil:
	case !isAvro && jsontext.Value(record.Key).IsValid():
		key = jsontext.Value(record.Key)
	default:
		key = string(record.Key)
	}
	switch {
	case record.Value == nil:
		return key, nil, nil
	case !isAvro:
		return key, jsontext.Value(record.Value), nil
	}
	asJSON, err := record.topic.subject.ToJSON(ctx, record.Value, schemaID)
	return key, jsontext.Value(asJSON), err
}
