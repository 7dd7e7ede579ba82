package kafkaclient_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
)

// fakeCluster speaks a release's versions. A change of -1 takes a request away.
func fakeCluster(t *testing.T, versions *kversion.Versions, changes map[kmsg.Key]int16) (*kfake.Cluster, kafka.Config) {
	t.Helper()
	for key, version := range changes {
		versions.SetMaxKeyVersion(key.Int16(), version)
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.MaxVersions(versions))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster, kafka.Config{Brokers: cluster.ListenAddrs()}
}

func TestAClusterThatIsTooOldIsRefusedInOneLine(t *testing.T) {
	t.Parallel()
	for reason, changes := range map[string]map[kmsg.Key]int16{
		"no transactions":    {kmsg.EndTxn: -1},
		"TxnOffsetCommit v3": {kmsg.TxnOffsetCommit: 2},
		"OffsetFetch v7":     {kmsg.OffsetFetch: 6},
		"arrives after":      nil, // Apache Kafka 3.6 as it is
	} {
		_, cfg := fakeCluster(t, kversion.V3_6_0(), changes)
		err := cfg.Ping(t.Context())
		require.ErrorIs(t, err, kafkaclient.ErrTooOld)
		require.ErrorContains(t, err, reason)
		require.NotContains(t, err.Error(), "\n")
		_, err = kafkaclient.NewTransactor(t.Context(), cfg.Cluster(), "writer")
		require.ErrorIs(t, err, kafkaclient.ErrTooOld)
	}
}

func TestAnotherImplementationNeedsOnlyTheTransactions(t *testing.T) {
	t.Parallel()
	_, cfg := fakeCluster(t, kversion.V3_6_0(), map[kmsg.Key]int16{
		kmsg.OffsetFetch: 7, kmsg.WriteTxnMarkers: -1, kmsg.DescribeProducers: -1, kmsg.DescribeTransactions: -1, kmsg.ListTransactions: -1,
	})
	require.NoError(t, cfg.Ping(t.Context()))
	testenv.Topics(t, cfg, 1, "t")
	for _, metadata := range []string{"first holder", "second holder"} {
		transactor := newTransactor(t, cfg)
		for range 2 {
			require.NoError(t, transactor.Commit(t.Context(), []*kgo.Record{{Topic: "t"}}, mark("t", metadata)))
		}
	}
	requireState(t, cfg, newTransactor(t, cfg), "t", 4, "second holder")
}

func TestAnUnansweredRequestSpendsTheProducerBelowLevel2(t *testing.T) {
	t.Parallel()
	for _, key := range []kmsg.Key{kmsg.AddPartitionsToTxn, kmsg.Produce, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn} {
		t.Run(key.Name(), func(t *testing.T) {
			t.Parallel()
			cluster, cfg := fakeCluster(t, kversion.V3_7_0(), nil)
			testenv.Topics(t, cfg, 1, "t")
			transactor, records := newTransactor(t, cfg), []*kgo.Record{{Topic: "t"}}
			require.NoError(t, transactor.Commit(t.Context(), records, mark("t", "first")))
			require.False(t, transactor.Spent())

			cluster.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) { return nil, errors.New("hang up"), true })
			require.NoError(t, transactor.Commit(t.Context(), records, mark("t", "second")))
			require.True(t, transactor.Spent())
			err := transactor.Commit(t.Context(), records, mark("t", "third"))
			require.Error(t, err)
			require.NotErrorIs(t, err, kafkaclient.ErrAborted)
			requireState(t, cfg, newTransactor(t, cfg), "t", 2, "second")
		})
	}
}
