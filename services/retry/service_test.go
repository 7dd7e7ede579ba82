package retry

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/retrytopic"
)

func TestEachConsumerRunsAloneAndAReplayGoesRoundAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1)
	var healed atomic.Bool
	r.work.handle = func(string) error {
		if healed.Load() {
			return nil
		}
		return retrytopic.Retry("timeout", errAway)
	}
	var in *instance
	for _, name := range []string{"retry-0", " Retry-1", "dlq"} {
		r.cfg.Consumers = []string{name}
		in = r.instance()
		in.run()
		assert.Equal(t, name == "dlq", in.request(http.MethodGet, "/v1/dead-letters", "").Code == http.StatusOK, name)
	}
	record := r.orders(1)[0]
	record.Topic = r.kafka.Name(kafka.RetryTopic(0))
	testenv.Produce(t, r.kafka, record)

	d := get[detail](in, fmt.Sprint("/", in.awaitOpen(1)[0].ID))
	assert.Equal(t, []any{"o1", "timeout", "away", 2}, []any{d.OrderID, d.Cause, d.Error, d.Attempts})
	assert.JSONEq(t, `{"order_id":"o1"}`, string(d.Content))
	require.Len(t, d.History, 2)
	assert.Contains(t, d.History[1].Topic, kafka.RetryTopic(1))

	healed.Store(true)
	post[letter](in, http.StatusOK, fmt.Sprint("/", d.ID, "/replay"), "")
	testenv.Eventually(t, "a third attempt", func() bool { return r.work.count("handle o1") == 3 })
}

func TestNewSaysWhatToFix(t *testing.T) {
	t.Parallel()
	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t)})
	require.NoError(t, err)
	defer db.Close()
	for want, change := range map[string]func(*Config){
		"payonce setup": func(*Config) {},
		`"retry-2"; choose from retry-0, retry-1`: func(c *Config) { c.Consumers = []string{"retry-2"} },
		"--consumers is empty":                    func(c *Config) { c.Consumers = nil },
		"--max-replay-age":                        func(c *Config) { c.MaxReplayAge = 0 },
		"--reconcile-rate":                        func(c *Config) { c.ReconcileRate = 0 },
	} {
		cfg := testenv.Defaults[Config](t)
		change(&cfg)
		_, err := New(t.Context(), cfg, Deps{DB: db, Chain: testChain})
		assert.ErrorContains(t, err, want)
	}
}

func TestRoutesNeedTheAdminKey(t *testing.T) {
	t.Parallel()
	in := newStoreRig(t).instance()
	for path, method := range map[string]string{"": http.MethodGet, "/1": http.MethodGet, "/1/discard": http.MethodPost, "/replay": http.MethodPost} {
		response := httptest.NewRecorder()
		in.server.ServeHTTP(response, httptest.NewRequest(method, "http://localhost/v1/dead-letters"+path, nil))
		assert.Equal(t, http.StatusUnauthorized, response.Code, path)
	}
}
