package apiclient

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// clientOf starts a server. cfg.URL is a format for the server's host and port.
func clientOf(t *testing.T, cfg Config, handler http.HandlerFunc) *Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	if cfg.URL == "" {
		cfg.URL = "http://%s"
	}
	cfg.URL = fmt.Sprintf(cfg.URL, server.Listener.Addr())
	c, err := New(cfg)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func TestABadURLNamesItsFlagAndIsNotRepeated(t *testing.T) {
	for _, address := range []string{"", "shop.test", "ftp://shop.test", "http://", "http://ann:hunter2@shop.test", "http://shop.test?hunter2", "http://shop.test#"} {
		_, err := New(Config{URL: address, Flag: "--shop-url"})
		require.ErrorContains(t, err, "--shop-url must look like", address)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestARequestArrivesAsDescribed(t *testing.T) {
	c := clientOf(t, Config{URL: " http://%s/shop/ ", Key: " k\n"}, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, `"%s %s %s %s %s"`, r.Method, r.RequestURI, r.Header.Get("Authorization"), r.Header.Get("Idempotency-Key"), body)
	})
	var seen string
	_, err := c.Do(t.Context(), Request{Method: http.MethodPost, Path: "/v1/x", Query: url.Values{"a": {"b c"}}, Body: []byte("{}"), IdempotencyKey: "i"}, &seen)
	require.NoError(t, err)
	assert.Equal(t, "POST /shop/v1/x?a=b+c Bearer k i {}", seen)
}

func TestAPasswordIsSentButNotShown(t *testing.T) {
	c := clientOf(t, Config{URL: "http://ann:hunter2@%s", AllowPassword: true}, func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		fmt.Fprint(w, user, " ", password)
	})
	body, err := c.Do(t.Context(), Request{Path: "/"}, nil)
	require.NoError(t, err)
	assert.Equal(t, "ann hunter2", string(body))
	assert.Equal(t, "http://"+c.Host(), c.URL())
}

func TestEachFailureHasItsOwnError(t *testing.T) {
	c := clientOf(t, Config{MaxAnswerBytes: 100}, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/problem":
			w.Header().Set("Retry-After", "3600")
			http.Error(w, `{"detail":"busy\u001b[2J"}`, http.StatusServiceUnavailable)
		case "/page":
			http.Error(w, "<p>sk_secret</p>", http.StatusBadGateway)
		case "/moved":
			http.Redirect(w, r, "/problem", http.StatusFound)
		case "/large":
			fmt.Fprintf(w, "%q", strings.Repeat("x", 100))
		case "/short":
			w.Header().Set("Content-Length", "50")
		case "/slow":
			<-r.Context().Done()
		}
	})
	get := func(path string) error { return c.Get(t.Context(), path, nil, new(string)) }
	assert.Equal(t, &StatusError{Status: 503, Detail: `busy\x1b[2J`, RetryAfter: time.Minute}, get("/problem"))
	assert.EqualError(t, get("/page"), "HTTP 502")
	assert.EqualError(t, get("/moved"), "HTTP 302")
	assert.Equal(t, &DecodeError{Status: 200}, get("/large"))
	assert.ErrorIs(t, get("/short"), ErrCutOff)
	_, err := c.Do(t.Context(), Request{Path: "/slow", Timeout: time.Millisecond}, nil)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestAConnectionIsUsedAgainAfterARefusal(t *testing.T) {
	c := clientOf(t, Config{}, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, fmt.Sprintf(`{"detail":%q}`, r.RemoteAddr), http.StatusTooManyRequests)
	})
	assert.Equal(t, c.Get(t.Context(), "/", nil, nil), c.Get(t.Context(), "/", nil, nil))
}
