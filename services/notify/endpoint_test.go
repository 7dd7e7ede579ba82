package notify

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/retrytopic"
)

func TestEveryFailureIsRetriedAndNoneQuotesTheURL(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		want    string // the error, or "" for none
	}{
		"a password in the URL": {func(w http.ResponseWriter, r *http.Request) {
			if _, password, _ := r.BasicAuth(); password != "hunter2" {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}, ""},
		"an endless answer": {func(w http.ResponseWriter, _ *http.Request) {
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 1<<10))
			}
		}, ""},
		"a redirect": {func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/elsewhere" {
				http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
			}
		}, "the shop answered 307"},
		"an echo that is not HTTP": {func(w http.ResponseWriter, r *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = conn.Write([]byte(r.RequestURI + "\r\n\r\n"))
		}, "the shop did not answer: it hung up, or does not speak the URL's protocol"},
		"slow":      {func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, "the shop did not answer: timed out"},
		"untrusted": {nil, "the shop did not answer: its TLS certificate is expired, untrusted or for another name"},
	} {
		cfg, start := Config{Secret: secret, Timeout: time.Hour, Concurrency: 1}, httptest.NewServer
		switch name {
		case "slow":
			cfg.Timeout = 10 * time.Millisecond
		case "untrusted":
			start = httptest.NewTLSServer
		}
		server := start(c.handler)
		cfg.URL = strings.Replace(server.URL, "//", "//shop:hunter2@", 1) + "/hunter2?token=hunter2"
		shop, err := newEndpoint(cfg)
		require.NoError(t, err)
		if _, err = shop.post(t.Context(), "msg_1", nil); c.want == "" {
			assert.NoError(t, err, name)
		} else if assert.EqualError(t, err, c.want, name) {
			route, _ := retrytopic.Classify(err)
			assert.Equal(t, retrytopic.RouteRetry, route, name)
		}
		server.Close()
	}
}

func TestDuringARotationTheShopMayCheckEitherSecret(t *testing.T) {
	second, other := "whsec_"+strings.Repeat("2", 32), "whsec_"+strings.Repeat("3", 32)
	shop, err := newEndpoint(Config{URL: "http://127.0.0.1/", Secret: secret, SecondSecret: second})
	require.NoError(t, err)
	body := []byte("{}")
	req, err := shop.request(t.Context(), "msg_1", body)
	require.NoError(t, err)
	for checked, accepted := range map[string]bool{secret: true, second: true, other: false} {
		verifier, err := standardwebhooks.NewWebhook(checked)
		require.NoError(t, err)
		assert.Equal(t, accepted, verifier.Verify(body, req.Header) == nil, checked)
	}
}

func TestRetryAfterIsBounded(t *testing.T) {
	now := completedAt.Truncate(time.Second)
	date := func(d time.Duration) string { return now.Add(d).Format(http.TimeFormat) }
	for value, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-5": 0, "30": 30 * time.Second, "86400": maxRetryAfter, strings.Repeat("9", 30): maxRetryAfter,
		date(-time.Hour): 0, date(time.Minute): time.Minute, date(time.Hour): maxRetryAfter,
	} {
		assert.Equal(t, want, parseRetryAfter(value, now), value)
	}
}

func TestAWrongSettingIsNamedAndNoSecretIsRepeated(t *testing.T) {
	good := testenv.Defaults[Config](t)
	good.URL, good.Secret = "https://shop.example.com/hunter2", secret
	for want, changes := range map[string][]func(*Config){
		"": {
			func(c *Config) { c.URL = "http://localhost/" },
			func(c *Config) { c.URL = "http://[::1]:8070" },
			func(c *Config) { c.URL, c.AllowHTTP = "http://shop/", true },
		},
		"set --webhook-url": {func(c *Config) { c.URL = "" }},
		"--webhook-url must look like": {
			func(c *Config) { c.URL = "shop.example.com/hunter2" },
			func(c *Config) { c.URL = "ftp://shop.example.com/hunter2" },
			func(c *Config) { c.URL = "https://shop:hunter2" },
		},
		"--webhook-allow-http": {func(c *Config) { c.URL = "http://127.0.0.1.example.com/hunter2" }},
		"set --webhook-secret": {func(c *Config) { c.Secret = "" }},
		"and then base64":      {func(c *Config) { c.Secret = "hunter2!" }},
		"24 to 64 bytes": {
			func(c *Config) { c.Secret = "whsec_" },
			func(c *Config) { c.Secret = "whsec_hunter22" },
			func(c *Config) { c.Secret = strings.Repeat("hunter22", 11) },
		},
		"--second-webhook-secret": {func(c *Config) { c.SecondSecret = "whsec_hunter22" }},
		"in the future":           {func(c *Config) { c.Since = time.Now().Add(time.Hour) }},
		"--webhook-timeout":       {func(c *Config) { c.Timeout = 0 }},
		"--webhook-concurrency":   {func(c *Config) { c.Concurrency = 0 }},
		"--webhook-retry-delays":  {func(c *Config) { c.RetryDelays = nil }},
	} {
		for _, change := range changes {
			cfg := good
			change(&cfg)
			if err := cfg.Check(); want == "" {
				assert.NoError(t, err)
			} else if assert.ErrorContains(t, err, want) {
				assert.NotContains(t, err.Error(), "hunter2")
			}
		}
	}
}

func TestFirstTriesThatWaitLeaveRoomForNewResults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Service{resting: make(chan struct{}, 1)}
		go s.rest(t.Context(), time.Minute, true)
		synctest.Wait()
		began := time.Now()
		s.rest(t.Context(), time.Minute, true)
		assert.Zero(t, time.Since(began))
		s.rest(t.Context(), time.Minute, false)
		assert.Equal(t, time.Minute, time.Since(began))
	})
}
