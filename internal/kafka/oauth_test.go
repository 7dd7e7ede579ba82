package kafka_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/kafka"
)

// Signing in to real Kafka is tested end to end.

func oauthAt(tokenURL string) kafka.Config {
	return kafka.Config{Security: kafka.Security{
		SASL: "oauthbearer", OAuth: kafka.OAuth{TokenURL: tokenURL, ClientID: "payments", ClientSecret: "hunter2"},
	}}
}

// startBearerBroker shows verify the fields of each OAUTHBEARER sign-in, and counts those that it accepts.
func startBearerBroker(t *testing.T, verify func(fields []string) error) (kafka.Config, *atomic.Int32) {
	serverTLS, caFile := localCertificate(t)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.TLS(serverTLS))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)

	accepted := new(atomic.Int32)
	cluster.ControlKey(kmsg.SASLHandshake.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		resp := req.ResponseKind().(*kmsg.SASLHandshakeResponse)
		if req.(*kmsg.SASLHandshakeRequest).Mechanism != "OAUTHBEARER" {
			resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		}
		return resp, nil, true
	})
	cluster.ControlKey(kmsg.SASLAuthenticate.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		message := string(req.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes)
		fields := strings.Split(strings.TrimSuffix(strings.TrimPrefix(message, "n,,\x01"), "\x01\x01"), "\x01")
		if err := verify(fields); err != nil {
			resp.ErrorCode, resp.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new(err.Error())
		} else {
			accepted.Add(1)
		}
		return resp, nil, true
	})
	return kafka.Config{Brokers: cluster.ListenAddrs(), Security: kafka.Security{CAFile: caFile}}, accepted
}

func TestBothClientsSendOneTokenWithTheExtensions(t *testing.T) {
	var issued atomic.Int32
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "read write", r.FormValue("scope"))
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"access_token":"token-%d"}`, issued.Add(1))
	}))
	defer issuer.Close()
	cfg, accepted := startBearerBroker(t, func(fields []string) error {
		assert.ElementsMatch(t, []string{"auth=Bearer token-1", "logicalCluster=lkc-1", "identityPoolId=pool-2"}, fields)
		return nil
	})
	cfg.Security.SASL, cfg.Security.OAuth = "OAUTHBEARER", oauthAt(issuer.URL).Security.OAuth
	cfg.Security.OAuth.Scopes = []string{"read", " write"}
	cfg.Security.OAuth.Extensions = []string{"logicalCluster=lkc-1", " identityPoolId = pool-2"}

	require.NoError(t, cfg.Ping(t.Context()))
	require.Positive(t, accepted.Swap(0))
	require.NoError(t, connectSarama(cfg))
	require.Positive(t, accepted.Swap(0))
}

func TestAWrongOAuthSettingIsNamed(t *testing.T) {
	for want, change := range map[string]func(*kafka.Config){
		"OAUTHBEARER needs":             func(c *kafka.Config) { c.Security.OAuth.ClientSecret = "" },
		"need --kafka-sasl OAUTHBEARER": func(c *kafka.Config) { c.Security.SASL = "" },
		"need --kafka-sasl PLAIN":       func(c *kafka.Config) { c.Security.Password = "hunter2" },
		"without a password":            func(c *kafka.Config) { c.Security.OAuth.TokenURL = "https://id:hunter2@127.0.0.1/" },
		"plain http to another machine": func(c *kafka.Config) { c.Security.OAuth.TokenURL = "http://0.0.0.0/" },
		"takes pairs":                   func(c *kafka.Config) { c.Security.OAuth.Extensions = []string{"hunter2"} },
		"letters only":                  func(c *kafka.Config) { c.Security.OAuth.Extensions = []string{"logical_cluster=a"} },
		"each name once":                func(c *kafka.Config) { c.Security.OAuth.Extensions = []string{"a=1", "a=2"} },
		"--kafka-oauth-ca-file":         func(c *kafka.Config) { c.Security.OAuth.CAFile = "oauth.go" },
		"others could read the token":   func(c *kafka.Config) { c.Brokers = []string{"0.0.0.0:9092"} },
	} {
		cfg := oauthAt("http://localhost/token")
		require.NoError(t, cfg.Validate())
		change(&cfg)
		if err := cfg.Validate(); assert.ErrorContains(t, err, want) {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestATokenIsNotSentInTheClearToABrokerThatAnotherNamed(t *testing.T) {
	server := httptest.NewServer(nil)
	defer server.Close()
	// This is no loopback address, and yet leads nowhere but to this machine.
	address := fmt.Sprint("0.0.0.0:", server.Listener.Addr().(*net.TCPAddr).Port)
	cfg := oauthAt(server.URL)
	_, err := cfg.Cluster().Dial(t.Context(), "tcp", address)
	require.ErrorContains(t, err, "others could read the token")

	cfg.Brokers, cfg.Security.OAuth.AllowPlaintext = []string{address}, true
	require.NoError(t, cfg.Validate())
}

func TestAnIssuersFailureIsOneLineThatQuotesNoSecret(t *testing.T) {
	answer := func(status int, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			_, _ = w.Write([]byte(body))
		}
	}
	_, caFile := localCertificate(t)
	for want, handler := range map[string]http.HandlerFunc{
		"the issuer says invalid_client": answer(401, `{"error":"invalid_client","error_description":"hunter2 is wrong"}`),
		"the issuer answered 503":        answer(503, "<html>\nhunter2"),
		"the issuer answered 307":        answer(307, ""),
		"answer is not a token":          answer(200, `{"token":"hunter2"}`),
		"has already expired":            answer(200, `{"access_token":"hunter2","expires_in":-1}`),
		"the issuer did not answer":      func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		issuer := httptest.NewTLSServer(handler)
		t.Cleanup(issuer.Close)
		cfg := oauthAt(issuer.URL)
		cfg.Brokers, cfg.Security.OAuth.CAFile = []string{issuer.Listener.Addr().String()}, caFile
		if err := cfg.Ping(t.Context()); assert.ErrorContains(t, err, want) {
			assert.True(t, strings.HasPrefix(err.Error(), "no token for Kafka from --kafka-oauth-token-url: "), err)
			assert.NotRegexp(t, "hunter2|\n", err.Error())
		}
	}
}
