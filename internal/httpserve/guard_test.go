package httpserve

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func guarded(cfg Config) *Server {
	s := newServer(cfg)
	s.Handle(Public, "/public", echoPath)
	s.Handle(Client, "/client", echoPath)
	s.Handle(Operator, "/operator", echoPath)
	return s
}

func TestKeys(t *testing.T) {
	t.Parallel()
	s := guarded(Config{APIKey: "api\n", AdminKey: "admin", SecondAPIKey: "api2", SecondAdminKey: "admin2"}) // a key read from a file ends in a newline
	for authorization, want := range map[string][2]int{
		"":              {401, 401},
		"Bearer":        {401, 401},
		"Bearer apix":   {401, 401},
		"Bearer API":    {401, 401},
		"Basic admin":   {401, 401},
		"admin":         {401, 401},
		"Bearer api":    {200, 401},
		"bEARER   api":  {200, 401},
		"Bearer admin":  {200, 200},
		"Bearer api2":   {200, 401},
		"Bearer admin2": {200, 200},
	} {
		got := [2]int{
			call(s, "GET", "/client", "Authorization", authorization).Code,
			call(s, "GET", "/operator", "Authorization", authorization).Code,
		}
		assert.Equal(t, want, got, "Authorization: %s", authorization)
	}
	for _, path := range []string{"/public", "/healthz", "/readyz", "/metrics"} {
		assert.Equal(t, http.StatusOK, call(s, "GET", path).Code, path)
	}
	w := call(s, "GET", "/client")
	assert.Equal(t, "Authorization", problemOf(t, w, http.StatusUnauthorized).Field)
	assert.Equal(t, "Bearer", w.Header().Get("WWW-Authenticate"))
}

func TestAnEmptyTokenNeverMatchesAnUnsetKey(t *testing.T) {
	t.Parallel()
	problemOf(t, call(guarded(Config{APIKey: "api"}), "GET", "/client", "Authorization", "Bearer "), http.StatusUnauthorized)
}

func TestListeningBeyondLoopbackNeedsKeys(t *testing.T) {
	t.Parallel()
	for _, listen := range []string{":0", "0.0.0.0:0", "[::]:0"} {
		assert.ErrorContains(t, guarded(Config{Listen: listen}).Listen(), "set --api-key and --admin-key")
	}
	assert.ErrorContains(t, guarded(Config{Listen: ":0", APIKey: "k"}).Listen(), "set --admin-key,")
	assert.ErrorContains(t, guarded(Config{Listen: ":0", AdminKey: "k"}).Serve(t.Context()), "set --api-key,")
}

func TestARouteMountedAfterListenStaysClosedWithoutItsKey(t *testing.T) {
	t.Parallel()
	s := newServer(Config{})
	s.guard.exposed.Store(true)
	s.Handle(Operator, "/late", echoPath)
	assert.Contains(t, problemOf(t, call(s, "GET", "/late"), http.StatusForbidden).Detail, "--admin-key")
}

func TestHostNames(t *testing.T) {
	t.Parallel()
	loopback := guarded(Config{AdminKey: "admin", AllowedHosts: []string{" Pay.Example.com:443"}})
	exposed := guarded(Config{APIKey: "api", AdminKey: "admin"})
	exposed.guard.exposed.Store(true)

	for _, host := range []string{"localhost", "LOCALHOST.:80", "app.localhost", "10.1.2.3:80", "[::1]:80", "[::1]", "pay.example.com:8080"} {
		assert.Equal(t, http.StatusOK, call(loopback, "GET", "/client", "Host", host).Code, host)
	}
	for _, host := range []string{"other.example", "localhost.other.example", "127.0.0.1.other.example:80"} {
		for _, path := range []string{"/public", "/client", "/metrics"} {
			assert.Equal(t, "Host", problemOf(t, call(loopback, "GET", path, "Host", host), http.StatusForbidden).Field)
		}
		problemOf(t, call(exposed, "GET", "/public", "Host", host), http.StatusForbidden)
		assert.Equal(t, http.StatusOK, call(loopback, "GET", "/operator", "Host", host, "Authorization", "Bearer admin").Code)
	}
	for _, host := range []string{"provider:8080", "provider.pay.svc", "provider.pay.svc.cluster.local"} {
		assert.Equal(t, http.StatusOK, call(exposed, "GET", "/public", "Host", host).Code, host)
		assert.Equal(t, http.StatusOK, call(exposed, "GET", "/metrics", "Host", host).Code, host)
		problemOf(t, call(loopback, "GET", "/client", "Host", host), http.StatusForbidden)
	}
}

func TestOtherSitesCannotChangeOrRead(t *testing.T) {
	t.Parallel()
	s := guarded(Config{})
	for _, method := range []string{"GET", "POST", "PUT", "OPTIONS"} {
		for _, headers := range [][]string{
			{"Sec-Fetch-Site", "cross-site"},
			{"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "iframe"},
			{"Origin", "http://127.0.0.1:9999"},
			{"Origin", "null"},
		} {
			w := call(s, method, "/operator", headers...)
			problemOf(t, w, http.StatusForbidden)
			require.Empty(t, w.Header().Get("Access-Control-Allow-Origin"))
		}
		assert.Equal(t, http.StatusOK, call(s, method, "/operator", "Sec-Fetch-Site", "same-origin").Code)
		assert.Equal(t, http.StatusOK, call(s, method, "/operator", "Origin", "http://127.0.0.1:8080").Code)
	}
	navigation := []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}
	assert.Equal(t, http.StatusOK, call(s, "GET", "/public", navigation...).Code, "a link may be followed")
	problemOf(t, call(s, "POST", "/public", navigation...), http.StatusForbidden)
}
