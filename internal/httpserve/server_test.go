package httpserve

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var echoPath = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	WriteJSON(w, http.StatusOK, map[string]string{"path": r.URL.Path, "id": r.PathValue("id")})
})

func newServer(cfg Config) *Server {
	return New(cfg, slog.New(slog.DiscardHandler), prometheus.NewRegistry())
}

// call sends a request with headers given as name, value, name, value.
func call(h http.Handler, method, path string, headers ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, "http://127.0.0.1:8080"+path, nil)
	for i := 0; i < len(headers); i += 2 {
		if headers[i] == "Host" {
			r.Host = headers[i+1]
		} else {
			r.Header.Set(headers[i], headers[i+1])
		}
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func problemOf(t *testing.T, w *httptest.ResponseRecorder, status int) Problem {
	t.Helper()
	require.Equal(t, status, w.Code, w.Body.String())
	require.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
	var p Problem
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &p))
	require.Equal(t, status, p.Status)
	return p
}

// serve runs s on a free port until stop is called or the test ends.
func serve(t *testing.T, s *Server) (url string, stop func()) {
	t.Helper()
	require.NoError(t, s.Listen())
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- s.Serve(ctx) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	return "http://" + s.Addr(), stop
}

func fetch(url string) (string, error) {
	res, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	return string(body), err
}

func TestUnknownPathsAndMethodsAreProblems(t *testing.T) {
	t.Parallel()
	s := newServer(Config{})
	s.Handle(Public, "POST /things", echoPath)
	s.Handle(Public, "GET /own", http.NotFoundHandler())

	problemOf(t, call(s, "GET", "/nothing"), http.StatusNotFound)
	w := call(s, "DELETE", "/things")
	assert.Contains(t, problemOf(t, w, http.StatusMethodNotAllowed).Detail, "POST")
	assert.Equal(t, "POST", w.Header().Get("Allow"))
	assert.Equal(t, "404 page not found\n", call(s, "GET", "/own").Body.String(), "a route's own 404 is left alone")
}

func TestUnderMountsBelowAPrefixAndStripsIt(t *testing.T) {
	t.Parallel()
	s := newServer(Config{})
	s.Under("/provider").Handle(Public, "GET /v1/intents/{id}", echoPath)
	s.Under("/registry/").Handle(Public, "/", echoPath)

	assert.JSONEq(t, `{"path":"/v1/intents/7","id":"7"}`, call(s, "GET", "/provider/v1/intents/7").Body.String())
	assert.JSONEq(t, `{"path":"/subjects","id":""}`, call(s, "PUT", "/registry/subjects").Body.String())
	problemOf(t, call(s, "GET", "/v1/intents/7"), http.StatusNotFound)
}

func TestPanics(t *testing.T) {
	t.Parallel()
	s := newServer(Config{})
	s.Handle(Public, "/early", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("sk_test_secret") }))
	s.Handle(Public, "/abort", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	s.Handle(Public, "/late", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "half")
		w.(http.Flusher).Flush()
		panic("bug")
	}))
	url, _ := serve(t, s)

	assert.NotContains(t, problemOf(t, call(s, "GET", "/early"), http.StatusInternalServerError).Detail, "secret")
	_, err := fetch(url + "/abort")
	assert.Error(t, err, "ErrAbortHandler drops the connection")
	_, err = fetch(url + "/late")
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestShutdownFinishesRequestsInProgress(t *testing.T) {
	t.Parallel()
	s := newServer(Config{})
	entered, release := make(chan struct{}), make(chan struct{})
	s.Handle(Public, "/slow", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		close(entered)
		<-release
		assert.NoError(t, r.Context().Err())
		_, _ = io.WriteString(w, "finished")
	}))
	url, stop := serve(t, s)
	spare, err := net.Dial("tcp", s.Addr())
	require.NoError(t, err)
	defer spare.Close()

	answer := make(chan string)
	go func() {
		body, err := fetch(url + "/slow")
		assert.NoError(t, err)
		answer <- body
	}()
	<-entered
	stop()
	_, err = spare.Read(make([]byte, 1))
	require.Error(t, err, "shutdown closes a connection that never sent anything")
	close(release)
	assert.Equal(t, "finished", <-answer)
}

func TestReadyNamesFailingChecksOnly(t *testing.T) {
	t.Parallel()
	s := newServer(Config{})
	s.AddReadyCheck("kafka", func(context.Context) error { return nil })
	require.Equal(t, http.StatusOK, call(s, "GET", "/readyz").Code)

	for range 2 {
		s.AddReadyCheck("database", func(context.Context) error { return errors.New("postgres://u:hunter2@db") })
	}
	s.AddReadyCheck("buggy", func(context.Context) error { panic("bug") })
	w := call(s, "GET", "/readyz")
	assert.Equal(t, "not ready: buggy, database", problemOf(t, w, http.StatusServiceUnavailable).Detail)
	assert.Equal(t, "1", w.Header().Get("Retry-After"))
	assert.Equal(t, http.StatusOK, call(s, "GET", "/healthz").Code)
}

func TestReadyOutlivesACheckThatHangs(t *testing.T) {
	t.Parallel()
	s := newServer(Config{})
	s.ready.timeout = 10 * time.Millisecond
	s.AddReadyCheck("stuck", func(context.Context) error { <-t.Context().Done(); return nil })
	assert.Equal(t, "not ready: stuck", problemOf(t, call(s, "GET", "/readyz"), http.StatusServiceUnavailable).Detail)
}

func TestListenSaysWhatToFix(t *testing.T) {
	t.Parallel()
	first := newServer(Config{})
	serve(t, first)
	for want, cfg := range map[string]Config{
		"choose another address with --listen": {Listen: first.Addr()},
		"use HOST:PORT":                        {Listen: "8080"},
		"--api-key must be printable":          {APIKey: "two words"},
		"--admin-key is blank":                 {AdminKey: " "},
		"--second-admin-key needs --admin-key": {SecondAdminKey: "new"},
		"--second-api-key must be printable":   {APIKey: "old", SecondAPIKey: "two words"},
		"give a bare name":                     {AllowedHosts: []string{"https://pay.example.com"}},
	} {
		assert.ErrorContains(t, newServer(cfg).Listen(), want)
	}
}
