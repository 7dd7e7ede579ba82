package rig

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	"github.com/stretchr/testify/require"
)

// GuardRegistry puts a proxy before the registry for the processes that start from now on.
// It answers 403 to each request that denies picks out. The test's own requests bypass it.
func (p *Pipeline) GuardRegistry(denies func(*http.Request) bool) {
	p.t.Helper()
	upstream, err := url.Parse(p.Registry)
	require.NoError(p.t, err)
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	guard := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if denies(r) {
			http.Error(w, `{"error_code":40301,"message":"User is denied operation"}`, http.StatusForbidden)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	p.t.Cleanup(guard.Close)
	p.Env = append(p.Env, "PAYONCE_REGISTRY="+guard.URL)
}
