package testenv

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/embedded"
	"example.com/payonce/internal/kafka"
)

// RealKafka reports whether tests run on Apache Kafka.
func RealKafka() bool { return os.Getenv("PAYONCE_TEST_BROKERS") != "" }

// Kafka is a cluster with no topics: a new embedded broker, or a prefix of the
// test's own on the real one.
func Kafka(t testing.TB) kafka.Config {
	t.Helper()
	if !RealKafka() {
		broker, err := embedded.StartBroker(embedded.BrokerConfig{})
		require.NoError(t, err)
		t.Cleanup(func() { broker.Close() })
		return kafka.Config{Brokers: []string{broker.Addr()}, BootID: broker.BootID()}
	}

	cfg := kafka.Config{Brokers: strings.Split(os.Getenv("PAYONCE_TEST_BROKERS"), ","), Prefix: uniqueName() + "."}
	admin := kadm.NewClient(Client(t, cfg))
	// A new cluster makes its offsets topic when first asked, and has no coordinator until then.
	Eventually(t, "a group coordinator", func() bool { return admin.FindGroupCoordinators(t.Context(), cfg.Prefix).Ok() })
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		topics, err := admin.ListTopics(ctx)
		require.NoError(t, err)
		ours := slices.DeleteFunc(topics.Names(), func(name string) bool { return !strings.HasPrefix(name, cfg.Prefix) })
		_, err = admin.DeleteTopics(ctx, ours...)
		require.NoError(t, err)
	})
	return cfg
}

// Client is closed when the test ends.
func Client(t testing.TB, cfg kafka.Config, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := cfg.NewClient(opts...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// Topics creates topics, named without the topic prefix. The pipeline's own get
// the settings that `payonce setup` gives them.
func Topics(t testing.TB, cfg kafka.Config, partitions int, names ...string) {
	t.Helper()
	known := kafka.PipelineTopics(10)
	topics := make([]kafka.Topic, len(names))
	for i, name := range names {
		topics[i].Name = name
		if at := slices.IndexFunc(known, func(k kafka.Topic) bool { return k.Name == name }); at >= 0 {
			topics[i] = known[at]
		}
	}
	require.NoError(t, kafka.EnsureTopics(t.Context(), cfg, kafka.Layout{Partitions: partitions}, topics...))
}

// Recreate deletes a topic, named without the topic prefix, and makes it again.
func Recreate(t testing.TB, cfg kafka.Config, partitions int, name string) {
	t.Helper()
	_, err := kadm.NewClient(Client(t, cfg)).DeleteTopic(t.Context(), cfg.Name(name))
	require.NoError(t, err)
	// A broker hears of it after the controller has answered, and until then would pass the old topic off as the new.
	Eventually(t, name+" to be gone", func() bool { return kafka.CheckTopics(t.Context(), cfg, name) != nil })
	Topics(t, cfg, partitions, name)
}

// AwaitConfigs returns once a lone broker enforces the settings made so far. It shows a setting
// before it enforces it, but acts on changes in order: a later topic works only after that.
func AwaitConfigs(t testing.TB, cfg kafka.Config) {
	t.Helper()
	Topics(t, cfg, 1, uniqueName())
}

// Produce writes records outside any transaction.
func Produce(t testing.TB, cfg kafka.Config, records ...*kgo.Record) {
	t.Helper()
	client, err := cfg.NewClient()
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.ProduceSync(t.Context(), records...).FirstErr())
}

// ReadAll returns a topic's committed records. Kafka answers a commit before readers
// can see it, so this waits for the end of every transaction that has written there.
func ReadAll(t testing.TB, cfg kafka.Config, topic string) []*kgo.Record {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	client, err := cfg.NewClient(kgo.ConsumeTopics(topic), kgo.KeepControlRecords(), kgo.FetchMaxWait(50*time.Millisecond))
	require.NoError(t, err)
	defer client.Close()

	admin := kadm.NewClient(client)
	starts, err := admin.ListStartOffsets(ctx, topic)
	require.NoError(t, err)
	ends, err := admin.ListEndOffsets(ctx, topic)
	require.NoError(t, err)
	require.NoError(t, ends.Error())
	unread := map[int32]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > starts[topic][end.Partition].Offset {
			unread[end.Partition] = end.Offset
		}
	})

	var records []*kgo.Record
	for len(unread) > 0 {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
		})
	}
	return records
}

// Committed returns a group's positions in a topic, by partition. Like ReadAll, it
// waits for the end of every transaction that holds one.
func Committed(t testing.TB, client *kgo.Client, group, topic string) map[int32]kadm.Offset {
	t.Helper()
	topics, err := kadm.NewClient(client).ListTopics(t.Context(), topic)
	require.NoError(t, errors.Join(err, topics.Error()))
	// Unless it is named, Kafka leaves out a partition whose first position is still in a transaction.
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group, req.RequireStable = group, true
	req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: topics[topic].Partitions.Numbers()}}

	positions := map[int32]kadm.Offset{}
	Eventually(t, "the positions of "+group, func() bool {
		resp, err := req.RequestWith(t.Context(), client)
		if err != nil || resp.ErrorCode != 0 {
			return err == nil && resp.ErrorCode == kerr.GroupIDNotFound.Code
		}
		for _, p := range resp.Topics[0].Partitions {
			if p.ErrorCode != 0 {
				return false
			}
			if p.Offset >= 0 {
				positions[p.Partition] = kadm.Offset{Topic: topic, Partition: p.Partition, At: p.Offset, Metadata: *cmp.Or(p.Metadata, new(""))}
			}
		}
		return true
	})
	return positions
}
