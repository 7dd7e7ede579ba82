package httpserve

import (
	"bufio"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
)

// response watches one answer: it turns the mux's plain-text refusals into
// problems, and knows whether a panic came too late for a clean 500.
type response struct {
	http.ResponseWriter
	routed   bool // a mounted route has the request
	started  bool
	replaced bool // a problem went out in place of the mux's text
}

func newResponse(w http.ResponseWriter) *response {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("X-Frame-Options", "DENY")
	return &response{ResponseWriter: w}
}

func (w *response) WriteHeader(status int) {
	w.started = true
	switch {
	case !w.routed && status == http.StatusNotFound:
		w.replace(Problem{Status: status, Detail: "no route has this path"})
	case !w.routed && status == http.StatusMethodNotAllowed:
		w.replace(Problem{Status: status, Detail: "this path takes only " + w.Header().Get("Allow")})
	default:
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *response) replace(p Problem) {
	w.replaced = true
	WriteProblem(w.ResponseWriter, p)
}

func (w *response) Write(b []byte) (int, error) {
	if w.replaced {
		return len(b), nil
	}
	w.started = true
	return w.ResponseWriter.Write(b)
}

func (w *response) Flush() {
	w.started = true
	_ = http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.started = true
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// recoverPanic must be deferred directly.
func (w *response) recoverPanic(log *slog.Logger, r *http.Request) {
	cause := recover()
	if cause == nil {
		return
	}
	if err, ok := cause.(error); ok && errors.Is(err, http.ErrAbortHandler) {
		panic(http.ErrAbortHandler) // the handler wants its connection dropped
	}
	log.ErrorContext(r.Context(), "HTTP handler panicked", "route", r.Pattern, "panic", cause, "stack", string(debug.Stack()))
	if w.started {
		panic(http.ErrAbortHandler) // half an answer must not pass for a whole one
	}
	WriteProblem(w, Problem{Status: http.StatusInternalServerError, Detail: "the server failed; its log has the cause"})
}
