package preflight_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/preflight"
	"example.com/payonce/internal/testenv"
)

var hourChain = kafka.PaymentChain([]time.Duration{time.Hour})

func checkTopics(t *testing.T, cfg kafka.Config) (refusal, warning error) {
	var log strings.Builder
	refusal = preflight.Run(t.Context(), slog.New(slog.NewTextHandler(&log, nil)), preflight.NewKafka(cfg, hourChain).Topics()...)
	if log.Len() > 0 {
		warning = errors.New(log.String())
	}
	return refusal, warning
}

func TestOnlyATopicThatCannotWorkIsRefused(t *testing.T) {
	t.Parallel()
	cfg := testenv.Kafka(t)
	refusal, _ := checkTopics(t, cfg)
	require.ErrorContains(t, refusal, "orders does not exist: run `payonce setup`")
	require.ErrorContains(t, refusal, cfg.Name("payment-dlq"), "every topic is named at once")
	require.NoError(t, kafka.EnsureTopics(t.Context(), cfg, kafka.Layout{Partitions: 1}, kafka.PipelineTopics(1)...))
	require.NoError(t, errors.Join(checkTopics(t, cfg)))

	admin := kadm.NewClient(testenv.Client(t, cfg))
	set := func(topic, name, value string) {
		_, err := admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, cfg.Name(topic))
		require.NoError(t, err)
		testenv.Eventually(t, name+" to change", func() bool {
			states, err := kafka.DescribeTopics(t.Context(), cfg, topic)
			return err == nil && states[topic].Settings[name] == value
		})
	}
	for _, c := range []struct {
		topic, setting, value string
		refused               bool
	}{
		{"orders", "cleanup.policy", "compact", true},
		{"payment-dlq", "cleanup.policy", "compact", true},
		{"payments", "cleanup.policy", "compact", false},
		{"payment-retry-0", "retention.ms", "3000000", true},
		{"payment-retry-0", "retention.ms", "604800000", false},
		{"payment-retry-0", "max.message.bytes", "1000", true},
		{"payment-retry-0", "max.message.bytes", "1048588", false},
		{"orders", "retention.bytes", "1000000000", false},
		{"orders", "min.insync.replicas", "3", false},
	} {
		before, err := kafka.DescribeTopics(t.Context(), cfg, c.topic)
		require.NoError(t, err)
		set(c.topic, c.setting, c.value)
		refusal, warning := checkTopics(t, cfg)
		require.Equal(t, c.refused, refusal != nil, "%v: %v", c, refusal)
		require.ErrorContains(t, errors.Join(refusal, warning), cfg.Name(c.topic))
		require.ErrorContains(t, errors.Join(refusal, warning), c.setting)
		set(c.topic, c.setting, before[c.topic].Settings[c.setting])
	}
}

// e2e/faults has the same on Apache Kafka.
func TestTopicsThatWeMayNeitherCreateNorDescribeTheSettingsOfAreUsed(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("PLAIN", "admin", "test"),
		kfake.User("PLAIN", "service", "test", kfake.ACL{
			Resource: kmsg.ACLResourceTypeTopic, Name: "shop.", Pattern: kmsg.ACLResourcePatternTypePrefixed, Operation: kmsg.ACLOperationWrite, Allow: true,
		}))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	as := func(user, prefix string) kafka.Config {
		return kafka.Config{Brokers: cluster.ListenAddrs(), Prefix: prefix, Security: kafka.Security{SASL: "PLAIN", Username: user, Password: "test"}}
	}
	ensure := func(cfg kafka.Config) error {
		return kafka.EnsureTopics(t.Context(), cfg, kafka.Layout{Partitions: 1}, kafka.PipelineTopics(1)...)
	}

	require.ErrorContains(t, ensure(as("service", "shop.")), "grant Create")
	require.NoError(t, ensure(as("admin", "shop.")))
	require.NoError(t, ensure(as("service", "shop.")))
	_, warning := checkTopics(t, as("service", "shop."))
	require.ErrorContains(t, warning, "grant DescribeConfigs")

	refusal, _ := checkTopics(t, as("service", "other."))
	require.ErrorContains(t, refusal, "other.orders is hidden")
	leftovers, err := kafka.RetryTopicsFrom(t.Context(), as("service", "other."), 0)
	require.NoError(t, err)
	require.Empty(t, leftovers)
}
