package kafkaclient_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
)

func newTransactor(t *testing.T, cfg kafka.Config) *kafkaclient.Transactor {
	t.Helper()
	transactor, err := kafkaclient.NewTransactor(t.Context(), cfg.Cluster(), "writer")
	require.NoError(t, err)
	t.Cleanup(transactor.Close)
	return transactor
}

func mark(topic, metadata string) kafkaclient.Offsets {
	return kafkaclient.Offsets{Group: topic + "-group", Positions: []kafkaclient.Position{{Topic: topic, Metadata: metadata}}}
}

func requireState(t *testing.T, cfg kafka.Config, transactor *kafkaclient.Transactor, topic string, records int, metadata string) {
	t.Helper()
	committed, err := transactor.Committed(t.Context(), topic+"-group", topic, 0)
	require.NoError(t, err)
	require.Equal(t, metadata, committed.Metadata)
	require.Len(t, testenv.ReadAll(t, cfg, topic), records)
}

func TestRecordsAndPositionsCommitTogetherOrNotAtAll(t *testing.T) {
	for name, cluster := range map[string]func(*testing.T) kafka.Config{
		"current": func(t *testing.T) kafka.Config { return testenv.Kafka(t) },
		"Kafka 3, with the first transaction protocol": func(t *testing.T) kafka.Config {
			_, old := fakeCluster(t, kversion.V3_7_0(), nil)
			return old
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := cluster(t)
			testenv.Topics(t, cfg, 1, "t")
			topic := cfg.Name("t")
			transactor := newTransactor(t, cfg)
			small := &kgo.Record{Topic: topic, Value: []byte("v")}
			requireState(t, cfg, transactor, topic, 0, "")

			require.NoError(t, transactor.Commit(t.Context(), []*kgo.Record{small, small}, mark(topic, "first")))
			requireState(t, cfg, transactor, topic, 2, "first")

			tooLarge := &kgo.Record{Topic: topic, Value: make([]byte, 2<<20)}
			err := transactor.Commit(t.Context(), []*kgo.Record{small, tooLarge}, mark(topic, "second"))
			require.ErrorIs(t, err, kafkaclient.ErrAborted)
			require.ErrorContains(t, err, topic)
			requireState(t, cfg, transactor, topic, 2, "first")

			require.NoError(t, transactor.Commit(t.Context(), []*kgo.Record{small}, mark(topic, "third")))
			require.NoError(t, transactor.Commit(t.Context(), nil, mark(topic, "fourth")))
			requireState(t, cfg, transactor, topic, 3, "fourth")
		})
	}
}

func TestLargeRecordsShareATransactionButNotABatch(t *testing.T) {
	t.Parallel()
	cfg := testenv.Kafka(t)
	testenv.Topics(t, cfg, 1, kafka.OrdersTopic, kafka.DeadLetterTopic)
	half := &kgo.Record{Topic: cfg.Name(kafka.OrdersTopic), Value: bytes.Repeat([]byte("x"), 600_000)}
	largest := &kgo.Record{Topic: cfg.Name(kafka.DeadLetterTopic)}
	largest.Value = make([]byte, kafkaclient.MaxRecordBytes-kafkaclient.RecordSize(largest))

	transactor := newTransactor(t, cfg)
	require.NoError(t, transactor.Commit(t.Context(), []*kgo.Record{half, half, half, largest, largest}, kafkaclient.Offsets{}))
	requireState(t, cfg, transactor, half.Topic, 3, "")
	requireState(t, cfg, transactor, largest.Topic, 2, "")
}

func TestARecordThatTheClientRefusesOnSightFailsTheCommit(t *testing.T) {
	t.Parallel()
	transactor := newTransactor(t, testenv.Kafka(t))
	for range 20 {
		err := transactor.Append(t.Context(), []*kgo.Record{{Topic: strings.Repeat("t", 250)}})
		require.ErrorIs(t, err, kafkaclient.ErrAborted)
	}
}

// A caller that is told ErrAborted goes on with the same Transactor for ever.
func TestATransactorThatGaveUpItsClientDoesNotInviteAnotherTry(t *testing.T) {
	t.Parallel()
	_, cfg := fakeCluster(t, kversion.V3_7_0(), nil)
	testenv.Topics(t, cfg, 1, "t")

	// The context ends just as a commit succeeds.
	transactor := newTransactor(t, cfg)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, transactor.Commit(ended, nil, kafkaclient.Offsets{}))

	testenv.Eventually(t, "an error that calls for a new Transactor", func() bool {
		err := transactor.Commit(t.Context(), []*kgo.Record{{Topic: "t"}}, kafkaclient.Offsets{})
		return err != nil && !errors.Is(err, kafkaclient.ErrAborted)
	})
}

func TestANewHolderFencesTheOldForGood(t *testing.T) {
	if !testenv.RealKafka() {
		t.Skip("the embedded broker lets a fenced producer back in; set PAYONCE_TEST_BROKERS")
	}
	t.Parallel()
	cfg := testenv.Kafka(t)
	testenv.Topics(t, cfg, 1, "t")
	topic := cfg.Name("t")
	records := []*kgo.Record{{Topic: topic}}

	old := newTransactor(t, cfg)
	require.NoError(t, old.Commit(t.Context(), records, mark(topic, "old")))
	current := newTransactor(t, cfg)
	for range 3 {
		err := old.Commit(t.Context(), records, mark(topic, "zombie"))
		require.Error(t, err)
		if !errors.Is(err, kafkaclient.ErrAborted) {
			break
		}
	}
	requireState(t, cfg, current, topic, 1, "old")
	require.NoError(t, current.Commit(t.Context(), records, mark(topic, "current")))
	requireState(t, cfg, current, topic, 2, "current")
}
