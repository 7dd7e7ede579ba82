package audit_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/services/audit"
)

func TestAPersonWhoAsksAnyInstanceSeesAChargeOfAMomentAgo(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Grace = time.Hour // so that only the request has the open intent looked up
	o := w.newOrder()
	spare := w.intents.create(o.ID, o.Currency, time.Hour)
	w.pay(o)
	stop := w.start()
	w.await("the order", func(r *audit.Report) bool {
		return stageOf(r, "charged").Count == 1 && stageOf(r, "payments").Count == 1
	})

	deps, metrics := w.deps, prometheus.NewRegistry()
	deps.Metrics = metrics
	standby, err := audit.New(t.Context(), w.cfg, deps)
	require.NoError(t, err)
	w.server = httpserve.New(httpserve.Config{}, deps.Logger, metrics)
	standby.Mount(w.server)
	server := httptest.NewServer(w.server)
	defer server.Close()

	client, err := audit.NewClient(server.URL, "")
	require.NoError(t, err)
	defer client.Close()
	_, err = client.Report(t.Context())
	require.NoError(t, err)
	w.intents.charge(spare, o.Amount)
	w.stranger(o, "succeeded", "")
	r, err := client.Report(t.Context())
	require.NoError(t, err)
	assert.Empty(t, r.Unread())
	require.Len(t, r.Duplicated, 1)
	assert.Contains(t, r.Duplicated[0].Detail, "The provider charged it 3 times. Too much: 39.98 USD on pi_")

	// What a page or Prometheus polls asks for no refresh, and so causes no call to the provider.
	stop()
	require.NoError(t, deps.DB.Exec(`UPDATE audit_refresh SET asked_at = 0`).Error)
	for _, path := range []string{"/v1/audit", "/v1/audit/findings", "/v1/audit/orders/" + o.ID, "/metrics"} {
		assert.Equal(t, http.StatusOK, w.get(path).Code, path)
	}
	assert.Zero(t, w.rowsIn("audit_refresh WHERE asked_at > 0"))
}

func TestAnEarlierReleaseIsAskedWithoutARefresh(t *testing.T) {
	t.Parallel()
	released := http.NewServeMux()
	released.HandleFunc("GET /v1/audit", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte(`{"sources":[{"name":"provider","read_through":"2026-01-01T00:00:00Z"}]}`))
	})
	server := httptest.NewServer(released)
	defer server.Close()
	client, err := audit.NewClient(server.URL, "")
	require.NoError(t, err)
	defer client.Close()
	r, err := client.Report(t.Context())
	require.NoError(t, err)
	assert.Empty(t, r.Unread())
}
