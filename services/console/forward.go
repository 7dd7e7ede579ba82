package console

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"example.com/payonce/internal/httpserve"
)

const (
	readTimeout  = 10 * time.Second
	writeTimeout = time.Minute // a discard waits for the provider
	maxBodyBytes = 64 << 10
	maxConns     = 32 // to each service, however many pages are open
)

func newTransport() *http.Transport {
	return &http.Transport{
		MaxConnsPerHost: maxConns, MaxIdleConnsPerHost: maxConns, IdleConnTimeout: 30 * time.Second,
		DisableCompression: true, // it would cost both ends CPU on every poll
	}
}

func (u upstream) whyAbsent() string {
	return fmt.Sprintf("the %s is not connected: start the console with %s", u.title, u.flag())
}

// forwardTo follows no redirect, so the key goes nowhere but to u.
func (s *Service) forwardTo(u upstream) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		timeout, outcome := readTimeout, ""
		if r.Method != http.MethodGet {
			timeout, outcome = writeTimeout, "; the change may or may not have been made"
		}
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()

		request, problem := u.request(ctx, w, r)
		if problem != nil {
			httpserve.WriteProblem(w, *problem)
			return
		}
		answer, err := s.transport.RoundTrip(request)
		if err != nil {
			// The page says so. At a higher level, each open page would fill the log.
			s.log.DebugContext(ctx, "a service did not answer the console", "service", u.name, "error", err)
			httpserve.WriteProblem(w, httpserve.Problem{
				Status: http.StatusBadGateway, Detail: fmt.Sprintf("the %s is not answering at %s%s", u.title, u.base, outcome),
			})
			return
		}
		defer answer.Body.Close()
		u.relay(w, answer)
	}
}

// request leaves the browser's own headers behind, cookies among them.
func (u upstream) request(ctx context.Context, w http.ResponseWriter, r *http.Request) (*http.Request, *httpserve.Problem) {
	if u.base == "" {
		return nil, &httpserve.Problem{Status: http.StatusNotImplemented, Detail: u.whyAbsent()}
	}
	// A proxy on the way could resolve an escaped ".." to a route that is not listed.
	if slices.Contains(strings.Split(r.URL.Path, "/"), "..") {
		return nil, &httpserve.Problem{Status: http.StatusBadRequest, Field: "id", Detail: `an id cannot have ".." as a part`}
	}
	body, err := httpserve.ReadBody(w, r, maxBodyBytes)
	if err != nil {
		return nil, &httpserve.Problem{
			Status: http.StatusRequestEntityTooLarge, Detail: fmt.Sprintf("the body was cut off, or is over the limit of %d KiB", maxBodyBytes>>10),
		}
	}
	request, err := http.NewRequestWithContext(ctx, r.Method, u.base+r.URL.RequestURI(), bytes.NewReader(body))
	if err != nil {
		return nil, &httpserve.Problem{Status: http.StatusBadRequest, Detail: "the path or the query is malformed"}
	}
	for _, name := range []string{"Authorization", "Content-Type", "Idempotency-Key"} {
		if value := r.Header.Get(name); value != "" {
			request.Header.Set(name, value)
		}
	}
	return request, nil
}

// relay never lets an answer pass for a page or a script of the console's own.
func (u upstream) relay(w http.ResponseWriter, answer *http.Response) {
	if answer.StatusCode == http.StatusUnauthorized { // to the page, a 401 means that the console refused the key
		httpserve.WriteProblem(w, httpserve.Problem{
			Status: http.StatusBadGateway, Field: "Authorization", Detail: "the " + u.title + " wants a key that this page has not been given",
		})
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if strings.Contains(answer.Header.Get("Content-Type"), "json") {
		w.Header().Set("Content-Type", "application/json")
	}
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(answer.StatusCode)
	if _, err := io.Copy(w, answer.Body); err != nil {
		panic(http.ErrAbortHandler) // half an answer must not pass for a whole one
	}
}
