package webhooks_test

import (
	"context"
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/examples/webhooks"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/retrytopic"
)

func TestEachWebhookIsDeliveredOrEndsAsADeadLetter(t *testing.T) {
	t.Parallel()
	// The receiver's answers to each webhook, in turn. The last one repeats.
	answers := map[string][]int{"fine": {200}, "flaky": {500, 200}, "throttled": {429, 200}, "broken": {500}, "wrong": {400}}
	var mu sync.Mutex
	var delivered sync.Map
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.Equal(t, hex.EncodeToString(body), r.Header.Get("Idempotency-Key"))
		mu.Lock()
		defer mu.Unlock()
		left := answers[string(body)]
		if len(left) > 1 {
			answers[string(body)] = left[1:]
		}
		if left[0] == http.StatusOK {
			delivered.Store(string(body), true)
		}
		w.WriteHeader(left[0])
	}))
	defer receiver.Close()

	cluster := testenv.Kafka(t)
	chain := retrytopic.Chain{
		Source: "webhooks", Retries: []retrytopic.Step{{Topic: "webhook-retry-0", Delay: 50 * time.Millisecond}}, DeadLetters: "webhook-dlq",
	}
	testenv.Topics(t, cluster, 1, chain.Topics()...)
	for id := range answers {
		testenv.Produce(t, cluster, &kgo.Record{Topic: cluster.Name("webhooks"), Key: []byte(id), Value: []byte(id)})
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		assert.NoError(t, webhooks.Run(ctx, cluster.ClientOptions(), chain.WithPrefix(cluster.Prefix), receiver.URL))
	})
	defer running.Wait()
	defer stop()

	causes := func(topic string) map[string]string {
		byKey := map[string]string{}
		for _, record := range testenv.ReadAll(t, cluster, cluster.Name(topic)) {
			byKey[string(record.Key)] = retrytopic.ParseHeaders(record.Headers).Cause
		}
		return byKey
	}
	for _, id := range []string{"fine", "flaky", "throttled"} {
		testenv.Eventually(t, id+" to be delivered", func() bool { _, ok := delivered.Load(id); return ok })
	}
	testenv.Eventually(t, "two dead letters", func() bool { return len(causes("webhook-dlq")) >= 2 })
	require.Equal(t, map[string]string{"broken": "receiver_error", "wrong": "refused"}, causes("webhook-dlq"))
	require.Equal(t, map[string]string{"broken": "receiver_error", "flaky": "receiver_error"}, causes("webhook-retry-0"))
}
