package stored

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/embedded"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

// restoreDatabase returns the address of an archive's database, with its unsent events bound for topics under prefix.
func restoreDatabase(t *testing.T, dir, prefix string) string {
	address := filepath.Join(dir, sqliteFile)
	var statements []string
	if testenv.RealDatabase() {
		dump, err := os.ReadFile(filepath.Join(dir, dumpFile))
		require.NoError(t, err)
		address, statements = testenv.DatabaseURL(t), []string{string(dump)}
	}
	for _, table := range []string{"order_outbox", "payment_outbox", "replay_outbox"} {
		statements = append(statements, "UPDATE "+table+" SET topic = '"+prefix+"' || topic")
	}

	config := testenv.Defaults[database.Config](t)
	config.URL = address
	db, err := database.Open(t.Context(), config)
	require.NoError(t, err)
	defer db.Close()
	for _, statement := range statements {
		_, err := db.ConnPool.ExecContext(t.Context(), statement)
		require.NoError(t, err)
	}
	return address
}

// restoreKafka copies an archive's topics and its groups' positions to a cluster. Records keep their offsets,
// which the commit metadata refers to, and their timestamps, which are part of a dead letter's fingerprint.
func restoreKafka(t *testing.T, dir string, to kafka.Config) {
	broker, err := embedded.StartBroker(embedded.BrokerConfig{Dir: filepath.Join(dir, "kafka")})
	require.NoError(t, err)
	defer broker.Close()
	from := kafka.Config{Brokers: []string{broker.Addr()}}
	source, target := kadm.NewClient(testenv.Client(t, from)), kadm.NewClient(testenv.Client(t, to))

	marks := map[string]string{}
	for _, topic := range []string{rig.Orders, rig.Retry0, rig.Retry1, rig.DLQ, rig.Payments} {
		// Without retention, the broker keeps these records however old they have become.
		created, err := target.CreateTopic(t.Context(), 1, -1, map[string]*string{"retention.ms": new("-1")}, to.Name(topic))
		require.NoError(t, err)
		testenv.Topics(t, to, 1, topic) // waits for its leader
		copyTopic(t, from, to, topic)

		old, err := source.ListTopics(t.Context(), topic)
		require.NoError(t, err)
		marks["topic-id:"+old[topic].ID.String()] = "topic-id:" + created.ID.String()
	}

	groups, err := source.ListGroups(t.Context())
	require.NoError(t, err)
	for _, group := range groups.Groups() {
		if strings.HasPrefix(group, "idle.") {
			continue
		}
		committed, err := source.FetchOffsets(t.Context(), group)
		require.NoError(t, err)
		var positions kadm.Offsets
		committed.Each(func(c kadm.OffsetResponse) {
			if mark, namesTopic := marks[c.Metadata]; namesTopic {
				c.Metadata = mark
			}
			positions.Add(kadm.Offset{Topic: to.Name(c.Topic), At: c.At, LeaderEpoch: -1, Metadata: c.Metadata})
		})
		if len(positions) > 0 {
			require.NoError(t, target.CommitAllOffsets(t.Context(), to.Name(group), positions))
		}
	}
}

// copyTopic repeats each transaction, since its marker takes an offset too.
func copyTopic(t *testing.T, from, to kafka.Config, topic string) {
	ctx := t.Context()
	reader := testenv.Client(t, from, kgo.ConsumeTopics(topic), kgo.KeepControlRecords(), kgo.FetchIsolationLevel(kgo.ReadUncommitted()))
	plain, transactional := testenv.Client(t, to), testenv.Client(t, to, kgo.TransactionalID(to.Name("copy-"+topic)))
	end := func(client *kgo.Client, topic string) int64 {
		ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
		require.NoError(t, err)
		return ends[topic][0].Offset
	}

	var open bool
	for next, last := int64(0), end(reader, topic); next < last; {
		fetches := reader.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		for _, r := range fetches.Records() {
			next = r.Offset + 1
			if r.Attrs.IsControl() {
				const commitMarker = 1 // the last byte of a marker's key
				require.NoError(t, transactional.EndTransaction(ctx, r.Key[3] == commitMarker))
				open = false
				testenv.Eventually(t, "the transaction's marker", func() bool { return end(plain, to.Name(topic)) == next })
				continue
			}
			writer := plain
			if r.Attrs.IsTransactional() {
				if writer = transactional; !open {
					require.NoError(t, transactional.BeginTransaction())
					open = true
				}
			}
			duplicate := &kgo.Record{Topic: to.Name(topic), Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp}
			require.NoError(t, writer.ProduceSync(ctx, duplicate).FirstErr())
			require.Equal(t, r.Offset, duplicate.Offset)
		}
	}
}
