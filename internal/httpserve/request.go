package httpserve

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

const (
	maxHeaderBytes = 32 << 10
	maxHeaders     = 100
	maxParameters  = 100
	maxBodyBytes   = 64 << 10

	// chunkBytes is the most that is allocated for a body before it has arrived.
	chunkBytes = 4 << 10
)

var (
	tooManyHeaders = Problem{
		Status: http.StatusRequestHeaderFieldsTooLarge, Detail: fmt.Sprintf("the request has more than %d header lines", maxHeaders),
	}
	tooManyParameters = Problem{
		Status: http.StatusRequestURITooLong, Detail: fmt.Sprintf("the query has more than %d parameters", maxParameters),
	}
	overloaded = Problem{
		Status: http.StatusServiceUnavailable, Detail: "the server has no room for this request and did not act on it: send it again shortly",
	}
)

// checkHead refuses a head that is small as text and large once parsed.
func checkHead(r *http.Request) *Problem {
	lines := 1 // net/http has taken Host out
	for _, values := range r.Header {
		lines += len(values)
	}
	switch {
	case lines > maxHeaders:
		return &tooManyHeaders
	case strings.Count(r.URL.RawQuery, "&") >= maxParameters:
		return &tooManyParameters
	}
	return nil
}

// serveWhole calls h once the whole request has arrived. So a client that stalls holds none of the
// places that a route hands out, and its connection can be dropped until then.
func serveWhole(w http.ResponseWriter, r *http.Request, h http.Handler, bodyLimit int, isProbe bool) {
	c, budgeted := r.Context().Value(connKey{}).(*conn)
	if r.Body != nil && r.Body != http.NoBody {
		body := receive(w, r, bodyLimit)
		r.Trailer = nil                // as in ServeHTTP
		r = r.WithContext(r.Context()) // a copy, since net/http looks at the body that it made
		r.Body = body
	}
	if budgeted {
		cost, ok := c.beginServing(isProbe)
		if !ok {
			WriteProblem(w, overloaded)
			return
		}
		defer c.endServing(cost)
	}
	h.ServeHTTP(w, r)
}

// receivedBody is a body in memory, or the error that reading it ended with.
type receivedBody struct {
	unread []byte
	err    error
}

func receive(w http.ResponseWriter, r *http.Request, limit int) *receivedBody {
	if r.ContentLength > int64(limit) {
		w.Header().Set("Connection", "close") // or net/http would wait for the body before it answers
		return &receivedBody{err: &http.MaxBytesError{Limit: int64(limit)}}
	}
	size := int64(chunkBytes)
	if r.ContentLength > 0 {
		size = min(size, r.ContentLength+1) // with room to see the end
	}
	body := http.MaxBytesReader(w, r.Body, int64(limit))
	var full [][]byte
	chunk := make([]byte, 0, size)
	for {
		n, err := body.Read(chunk[len(chunk):cap(chunk)])
		chunk = chunk[:len(chunk)+n]
		switch {
		case errors.Is(err, io.EOF) && full == nil:
			return &receivedBody{unread: chunk}
		case errors.Is(err, io.EOF):
			return &receivedBody{unread: bytes.Join(append(full, chunk), nil)}
		case err != nil:
			w.Header().Set("Connection", "close")
			return &receivedBody{err: err}
		case len(chunk) == cap(chunk):
			full, chunk = append(full, chunk), make([]byte, 0, chunkBytes)
		}
	}
}

func (b *receivedBody) Read(p []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	if len(b.unread) == 0 {
		return 0, io.EOF
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}

func (*receivedBody) Close() error { return nil }

// ReadBody returns the request's body, without a copy if the Server has received it. Past the
// limit, or the route's own, the error is an *http.MaxBytesError.
func ReadBody(w http.ResponseWriter, r *http.Request, limit int) ([]byte, error) {
	body, received := r.Body.(*receivedBody)
	if !received {
		body = receive(w, r, limit)
	}
	if len(body.unread) > limit {
		return nil, &http.MaxBytesError{Limit: int64(limit)}
	}
	return body.unread, body.err
}
