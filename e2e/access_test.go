package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

func TestAServiceRefusesToListenBeyondLoopbackWithoutItsKey(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	for service, key := range map[string]string{"order": "--api-key", "payment": "--admin-key", "retry": "--admin-key"} {
		t.Run(service, func(t *testing.T) {
			requireRefusal(t, p.For(t).Exec(service, "--listen=0.0.0.0:0"), key)
		})
	}
}

func TestKeysGuardEveryRouteButTheProbes(t *testing.T) {
	t.Parallel()
	const apiKey, adminKey = "key-of-the-shop-0123456789", "key-of-the-operator-0123456789"
	p := rig.Prepare(t, "PAYONCE_API_KEY="+apiKey, "PAYONCE_ADMIN_KEY="+adminKey, "PAYONCE_LOG_LEVEL=debug")
	p.Order, p.Retry = p.Exec("order"), p.Exec("retry")
	p.AwaitReady()
	status := func(process *rig.Process, path string, headers ...string) int {
		return rig.Call(t, http.MethodGet, process.URL()+path, "", headers...).Status
	}
	refused := []int{http.StatusUnauthorized, http.StatusForbidden}
	const bearer = "Authorization: Bearer "

	for _, headers := range [][]string{nil, {bearer + "wrong"}} {
		answer, err := rig.NewOrder(check.Healthy).Post(p.Order.URL(), headers...)
		require.NoError(t, err)
		require.Equal(t, http.StatusUnauthorized, answer.Status)
		require.Equal(t, http.StatusUnauthorized, status(p.Order, "/v1/orders", headers...))
		require.Equal(t, http.StatusUnauthorized, status(p.Retry, "/v1/dead-letters", headers...))
	}
	require.Contains(t, refused, status(p.Retry, "/v1/dead-letters", bearer+apiKey), "the shop is no operator")
	require.Equal(t, http.StatusOK, status(p.Retry, "/v1/dead-letters", bearer+adminKey))

	answer, err := rig.NewOrder(check.Healthy).Post(p.Order.URL(), bearer+apiKey)
	require.NoError(t, err)
	require.Equal(t, http.StatusAccepted, answer.Status)
	listed := rig.Call(t, http.MethodGet, p.Order.URL()+"/v1/orders", "", bearer+apiKey)
	require.Len(t, rig.Decode[struct{ Items []check.Order }](t, listed).Items, 1, "the refused requests made no order")

	for _, process := range []*rig.Process{p.Order, p.Retry} {
		for _, probe := range []string{"/healthz", "/readyz", "/metrics"} {
			require.Equal(t, http.StatusOK, status(process, probe), probe)
		}
		process.Stop()
		require.NotContains(t, process.Output(), apiKey)
		require.NotContains(t, process.Output(), adminKey)
	}
}

func TestTheMockOnAKeyedDemosPortIsForOperators(t *testing.T) {
	t.Parallel()
	const apiKey, adminKey = "key-of-the-shop", "key-of-the-operator"
	keys := []string{"PAYONCE_API_KEY=" + apiKey, "PAYONCE_ADMIN_KEY=" + adminKey}
	demo := rig.Exec(t, append(demoSettings(t), keys...), "demo", "--rate=0").AwaitReady().URL()
	alone := rig.Exec(t, keys, "provider", "--listen=127.0.0.1:0").URL()
	status := func(url, key string) int {
		return rig.Call(t, http.MethodGet, url, "", "Authorization: Bearer "+key).Status
	}
	for _, path := range []string{"/mock/charges", "/mock/faults", "/v1/payment_intents", "/v1/account"} {
		for _, key := range []string{"", "sk_test_any", apiKey} {
			require.Equal(t, http.StatusUnauthorized, status(demo+"/provider"+path, key), "%s with key %q", path, key)
		}
		require.Equal(t, http.StatusOK, status(demo+"/provider"+path, adminKey), path)
		require.Equal(t, http.StatusOK, status(alone+path, "sk_test_any"), path)
	}
	require.Equal(t, http.StatusOK, status(demo+"/console/api/mock/mock/faults", adminKey))
	require.Zero(t, rig.Exec(t, keys, "load", "--url="+demo, "--orders=3").Wait())
}
