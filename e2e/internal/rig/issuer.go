package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// What an Issuer demands of its clients, and writes in its tokens.
const (
	ClientSecret  = "the-client-secret"
	TokenScope    = "kafka"
	TokenAudience = "brokers"
)

// Issuer is an OAuth server. It grants signed JWTs for client credentials at /token, and shows its public key at /jwks.
type Issuer struct {
	URL string
	// Down makes /token answer 503.
	Down atomic.Bool

	t    testing.TB
	key  *ecdsa.PrivateKey
	life time.Duration

	mu     sync.Mutex
	grants []Grant
}

// Grant is a token that an Issuer has given out.
type Grant struct {
	Client, Token string
	Expires       time.Time
}

var base64URL = base64.RawURLEncoding.EncodeToString

// StartIssuer starts one whose tokens last for life, which is in whole seconds.
func StartIssuer(t testing.TB, life time.Duration) *Issuer {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	point, err := key.PublicKey.Bytes()
	require.NoError(t, err)

	i, routes := &Issuer{t: t, key: key, life: life}, http.NewServeMux()
	routes.HandleFunc("POST /token", i.grant)
	routes.HandleFunc("GET /jwks", func(w http.ResponseWriter, _ *http.Request) {
		answerJSON(w, http.StatusOK, `{"keys":[{"kty":"EC","crv":"P-256","kid":"1","x":%q,"y":%q}]}`, base64URL(point[1:33]), base64URL(point[33:]))
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	i.URL = server.URL
	return i
}

func (i *Issuer) grant(w http.ResponseWriter, r *http.Request) {
	client, secret, _ := r.BasicAuth()
	switch {
	case i.Down.Load():
		answerJSON(w, http.StatusServiceUnavailable, `{}`)
	case secret != ClientSecret:
		answerJSON(w, http.StatusUnauthorized, `{"error":"invalid_client"}`)
	case r.PostFormValue("grant_type") != "client_credentials":
		answerJSON(w, http.StatusBadRequest, `{"error":"unsupported_grant_type"}`)
	case r.PostFormValue("scope") != TokenScope:
		answerJSON(w, http.StatusBadRequest, `{"error":"invalid_scope"}`)
	default:
		expires := time.Now().Add(i.life).Truncate(time.Second)
		token := i.Sign(client, TokenAudience, expires)
		i.mu.Lock()
		i.grants = append(i.grants, Grant{client, token, expires})
		i.mu.Unlock()
		answerJSON(w, http.StatusOK, `{"access_token":%q,"token_type":"Bearer","expires_in":%d}`, token, i.life/time.Second)
	}
}

// Sign makes a JWT, with ES256.
func (i *Issuer) Sign(client, audience string, expires time.Time) string {
	claims := fmt.Appendf(nil, `{"iss":%q,"sub":%q,"aud":%q,"scope":%q,"iat":%d,"exp":%d}`,
		i.URL, client, audience, TokenScope, expires.Add(-i.life).Unix(), expires.Unix())
	signed := base64URL([]byte(`{"alg":"ES256","kid":"1"}`)) + "." + base64URL(claims)
	digest := sha256.Sum256([]byte(signed))
	r, s, err := ecdsa.Sign(rand.Reader, i.key, digest[:])
	assert.NoError(i.t, err)
	return signed + "." + base64URL(slices.Concat(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))))
}

// Grants lists the tokens given out so far, oldest first.
func (i *Issuer) Grants() []Grant {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.grants)
}

// AwaitExpiry returns once every token given out so far has expired.
func (i *Issuer) AwaitExpiry() {
	grants := i.Grants()
	time.Sleep(time.Until(grants[len(grants)-1].Expires))
}

func answerJSON(w http.ResponseWriter, status int, format string, args ...any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, format, args...)
}
