package kafka_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

func TestTopicsAreAsDurableAsTheClusterAllows(t *testing.T) {
	t.Parallel()
	for brokers, want := range map[int]struct {
		replicas int
		minISR   string
	}{1: {1, "1"}, 2: {2, "1"}, 3: {3, "2"}, 5: {3, "2"}} {
		cluster, err := kfake.NewCluster(kfake.NumBrokers(brokers))
		require.NoError(t, err)
		t.Cleanup(cluster.Close)
		cfg := kafka.Config{Brokers: cluster.ListenAddrs(), Prefix: "eu."}

		require.ErrorContains(t, kafka.CheckTopics(t.Context(), cfg, kafka.OrdersTopic), "eu.orders does not exist: run `payonce setup`")
		for range 2 {
			require.NoError(t, kafka.EnsureTopics(t.Context(), cfg, testenv.Defaults[kafka.Layout](t), kafka.PipelineTopics(2)...))
		}
		require.NoError(t, kafka.CheckTopics(t.Context(), cfg, kafka.OrdersTopic, kafka.RetryTopic(1)))

		admin := kadm.NewClient(testenv.Client(t, cfg))
		topics, err := admin.ListTopics(t.Context())
		require.NoError(t, err)
		require.Equal(t, []string{"eu.orders", "eu.payment-commands", "eu.payment-dlq", "eu.payment-events", "eu.payment-owners", "eu.payment-recovery", "eu.payment-retry-0", "eu.payment-retry-1", "eu.payments"}, topics.Names())
		require.Len(t, topics["eu.orders"].Partitions, 12)
		require.Equal(t, want.replicas, topics["eu.orders"].Partitions.NumReplicas())

		described, err := admin.DescribeTopicConfigs(t.Context(), "eu.payment-dlq")
		require.NoError(t, err)
		settings := map[string]string{}
		for _, setting := range described[0].Configs {
			settings[setting.Key] = setting.MaybeValue()
		}
		require.Equal(t, want.minISR, settings["min.insync.replicas"])
		require.Equal(t, "31536000000", settings["retention.ms"])

		strict := kafka.Layout{Partitions: 1, MinInSyncReplicas: want.replicas}
		require.NoError(t, kafka.EnsureTopics(t.Context(), cfg, strict, kafka.Topic{Name: "strict"}))
		states, err := kafka.DescribeTopics(t.Context(), cfg, "strict")
		require.NoError(t, err)
		require.Equal(t, strconv.Itoa(want.replicas), states["strict"].Settings["min.insync.replicas"])
		strict.MinInSyncReplicas++
		require.ErrorContains(t, kafka.EnsureTopics(t.Context(), cfg, strict, kafka.Topic{Name: "impossible"}), "--min-insync-replicas")
	}
}
