package console_test

import (
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/services/console"
)

func start(t *testing.T, cfg console.Config, adminKey string) http.Handler {
	t.Helper()
	log := testenv.Logger(t)
	s, err := console.New(t.Context(), cfg, console.Deps{Logger: log})
	require.NoError(t, err)
	server := httpserve.New(httpserve.Config{AdminKey: adminKey}, log, nil)
	s.Mount(server)
	return server
}

// ask takes a route as "METHOD /path", and headers as "Name: value".
func ask(h http.Handler, route, body string, headers ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	r := httptest.NewRequest(method, "http://127.0.0.1"+path, strings.NewReader(body))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func serve(t *testing.T, h http.HandlerFunc) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

func TestForwardsARequestWithTheCallersKeyAndNoCookie(t *testing.T) {
	t.Parallel()
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		httpserve.WriteJSON(w, http.StatusConflict, []string{r.Method, r.RequestURI, string(body), r.Header.Get("Authorization"), r.Header.Get("Cookie")})
	})
	h := start(t, console.Config{RetryURL: " " + url + "/base/ "}, "k")

	got := ask(h, "PUT /console/api/payment/v1/charging", "body", "Authorization: Bearer k", "Cookie: a=b")
	assert.Equal(t, http.StatusConflict, got.Code)
	assert.JSONEq(t, `["PUT","/base/v1/charging","body","Bearer k",""]`, got.Body.String())

	got = ask(h, "GET /console/api/payment/v1/payments/a%2Fb%3Fc?x=1", "", "Authorization: Bearer k")
	assert.JSONEq(t, `["GET","/base/v1/payments/a%2Fb%3Fc?x=1","","Bearer k",""]`, got.Body.String())
}

func TestForwardsNothingElse(t *testing.T) {
	t.Parallel()
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s %s was forwarded", r.Method, r.URL) })
	h := start(t, console.Config{OrdersURL: url, RetryURL: url}, "k")
	const key = "Authorization: Bearer k"

	for route, status := range map[string]int{
		"POST /console/api/orders/v1/orders":             http.StatusMethodNotAllowed, // there is no mock
		"GET /console/api/orders/v1/dead-letters":        http.StatusNotFound,
		"GET /console/api/retry/registry/subjects":       http.StatusNotFound,
		"GET /console/api/orders/v1/orders/..%2F..%2Fx":  http.StatusBadRequest,
		"GET /console/api/orders/v1/orders/%2e%2e":       http.StatusBadRequest,
		"GET /console/api/audit/v1/audit":                http.StatusNotImplemented,
		"GET /console/assets/..%2Fservice.go":            http.StatusNotFound,
		"DELETE /console/api/retry/v1/dead-letters/1234": http.StatusMethodNotAllowed,
	} {
		assert.Equal(t, status, ask(h, route, "", key).Code, route)
	}
	const pause = "PUT /console/api/payment/v1/charging"
	assert.Equal(t, http.StatusUnauthorized, ask(h, "GET /console/api/setup", "").Code)
	assert.Equal(t, http.StatusUnauthorized, ask(h, pause, "{}").Code)
	assert.Equal(t, http.StatusForbidden, ask(h, pause, "{}", key, "Sec-Fetch-Site: cross-site").Code)
	assert.Equal(t, http.StatusRequestEntityTooLarge, ask(h, pause, strings.Repeat(" ", 64<<10+1), key).Code)
}

func TestAServiceCannotRedirectOrServeAPage(t *testing.T) {
	t.Parallel()
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") })
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", "a=b")
		http.Redirect(w, r, elsewhere, http.StatusFound) // with a body in HTML
	})
	got := ask(start(t, console.Config{AuditURL: url}, ""), "GET /console/api/audit/v1/audit", "")
	assert.Equal(t, "text/plain; charset=utf-8", got.Header().Get("Content-Type"))
	assert.Empty(t, got.Header().Get("Location"))
	assert.Empty(t, got.Header().Get("Set-Cookie"))
}

func TestSaysWhyAServiceGivesNoAnswer(t *testing.T) {
	t.Parallel()
	h := start(t, console.Config{
		RetryURL:  serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
		OrdersURL: serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }),
	}, "")
	for route, want := range map[string]string{
		"GET /console/api/retry/v1/dead-letters":           "the retry service is not answering",
		"POST /console/api/retry/v1/dead-letters/1/replay": "may or may not have been made",
		"GET /console/api/orders/v1/orders":                "the order service wants a key",
		"GET /console/api/setup":                           "start the console with --audit-url",
	} {
		assert.Contains(t, ask(h, route, "").Body.String(), want)
	}
}

func TestServesEveryFileWithATypeAndThePolicy(t *testing.T) {
	t.Parallel()
	h := start(t, console.Config{}, "k")
	routes := []string{"GET /"}
	require.NoError(t, fs.WalkDir(os.DirFS("."), "assets", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			routes = append(routes, "GET /console/"+path)
		}
		return err
	}))
	for _, route := range routes {
		got := ask(h, route, "")
		require.Equal(t, http.StatusOK, got.Code, route)
		assert.NotEmpty(t, got.Header().Get("Content-Type"), route)
		assert.Contains(t, got.Header().Get("Content-Security-Policy"), "default-src 'none'", route)
		assert.Equal(t, http.StatusNotModified, ask(h, route, "", "If-None-Match: "+got.Header().Get("ETag")).Code, route)
	}
}

func TestRefusesABadAddressWithoutRepeatingIt(t *testing.T) {
	t.Parallel()
	for _, address := range []string{"hunter2:8080", "ftp://hunter2", "http://me:hunter2@localhost", "http://localhost?key=hunter2", "http://[hunter2"} {
		err := console.Config{RetryURL: address}.Validate()
		require.ErrorContains(t, err, "--retry-url", address)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
