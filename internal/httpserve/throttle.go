package httpserve

import (
	"bytes"
	"net/http"
)

// Throttle runs h for at most n requests at once, and lets the others wait. It is for a route that
// needs far more memory than its request or its answer takes. The answer is sent only after h has
// returned, so a client that does not read it holds nobody up.
func Throttle(n int, h http.Handler) http.Handler {
	turns := make(chan struct{}, n)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case turns <- struct{}{}:
		case <-r.Context().Done():
			WriteProblem(w, overloaded)
			return
		}
		answer := &heldAnswer{header: w.Header(), status: http.StatusOK}
		func() {
			defer func() { <-turns }()
			h.ServeHTTP(answer, r)
		}()
		w.WriteHeader(answer.status)
		_, _ = answer.WriteTo(w) // fails only when the client has gone
	})
}

type heldAnswer struct {
	bytes.Buffer
	header http.Header
	status int
}

func (a *heldAnswer) Header() http.Header    { return a.header }
func (a *heldAnswer) WriteHeader(status int) { a.status = status }
