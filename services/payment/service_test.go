package payment

import (
	"context"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
)

func TestRunSendsEachOrderWhereItBelongs(t *testing.T) {
	t.Parallel()
	cluster := testenv.Kafka(t)
	testenv.Topics(t, cluster, 2, kafka.OrdersTopic, kafka.PaymentsTopic, kafka.CommandsTopic, kafka.EventsTopic, kafka.RetryTopic(0), kafka.RetryTopic(1), kafka.DeadLetterTopic, kafka.RecoveryTopic, kafka.OwnersTopic)
	r := newRig(t, func(deps *Deps) { deps.Kafka, deps.ConsumeOrders = cluster, true })
	r.fake.around = func(_ context.Context, op resilience.Operation, orderID string, do func() (provider.Intent, error)) (provider.Intent, error) {
		intent, err := do()
		if op == resilience.Confirm && orderID == "lost reply" {
			return provider.Intent{}, errNoAnswer
		}
		return intent, err
	}
	require.Equal(t, http.StatusOK, r.request(t, "PUT", "/v1/charging", `{"paused":true}`, nil))
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan error, 1)
	go func() { stopped <- r.Run(ctx) }()

	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	traced := r.record(t, event("lost reply", cardGood))
	traced.Headers = []kgo.RecordHeader{{Key: tracing.Header, Value: []byte("00-" + traceID + "-00f067aa0ba902b7-01")}}
	testenv.Produce(t, cluster, &kgo.Record{Topic: traced.Topic, Value: []byte("junk")}, r.record(t, event("broken", cardBroken)), traced)
	testenv.Eventually(t, "both orders wait", func() bool { return r.guard.Status().Waiting == 2 })
	other := r.deps
	other.ConsumeOrders = false
	require.Equal(t, http.StatusOK, start(t, other).request(t, "PUT", "/v1/charging", `{"paused":false}`, nil))

	only := func(topic string) *kgo.Record {
		var records []*kgo.Record
		testenv.Eventually(t, "a record on "+topic, func() bool {
			records = testenv.ReadAll(t, cluster, cluster.Name(topic))
			return len(records) > 0
		})
		require.Len(t, records, 1, topic)
		return records[0]
	}
	published := only(kafka.PaymentsTopic)
	result, err := r.ledger.results.Decode(t.Context(), published.Value, nil)
	require.NoError(t, err)
	require.Equal(t, "lost reply", string(published.Key))
	require.Equal(t, schemas.StatusPaid, result.Status)
	require.EqualValues(t, 1999, result.Amount)
	require.Contains(t, string(retrytopic.Header(published.Headers, tracing.Header)), traceID)
	require.Equal(t, causeDeclined, retrytopic.ParseHeaders(only(kafka.RetryTopic(0)).Headers).Cause)
	require.Equal(t, deadletter.CauseUndecodable, retrytopic.ParseHeaders(only(kafka.DeadLetterTopic).Headers).Cause)

	stop()
	require.NoError(t, <-stopped)
	require.NoError(t, testutil.GatherAndCompare(r.registry, strings.NewReader(`
		# HELP payonce_payments_total Payments settled, by outcome.
		# TYPE payonce_payments_total counter
		payonce_payments_total{outcome="failed"} 0
		payonce_payments_total{outcome="paid"} 1
	`), "payonce_payments_total"))
}

func TestNewAsksForSetupWhenTheTablesAreMissing(t *testing.T) {
	t.Parallel()
	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t)})
	require.NoError(t, err)
	defer db.Close()
	_, err = New(t.Context(), testenv.Defaults[Config](t), Deps{DB: db})
	require.ErrorContains(t, err, "payonce setup")
}

func TestAWrongSettingIsNamedAndNoSecretIs(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		flag  string
		spoil func(*Config)
	}{
		{"--provider-url", func(c *Config) { c.ProviderURL = "" }},
		{"--provider-url", func(c *Config) { c.ProviderURL = "127.0.0.1:8090" }},
		{"--provider-url", func(c *Config) { c.ProviderURL = "http://user:SECRET@127.0.0.1" }},
		{"--provider-key", func(c *Config) { c.ProviderKey = "sk SECRET" }},
		{"--provider-timeout", func(c *Config) { c.ProviderTimeout = 0 }},
		{"--provider-rate", func(c *Config) { c.ProviderRate = -1 }},
		{"--provider-rate", func(c *Config) { c.ProviderRate = math.NaN() }},
		{"--provider-replay-share", func(c *Config) { c.ReplayShare = 0 }},
	} {
		cfg := testenv.Defaults[Config](t)
		require.NoError(t, cfg.Validate())
		c.spoil(&cfg)
		err := cfg.Validate()
		require.ErrorContains(t, err, c.flag)
		require.NotContains(t, err.Error(), "SECRET")
	}
}
