package kafkaclient_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
)

func TestRecordsThatAreTooLargeOnlyInSumAreCommitted(t *testing.T) {
	t.Parallel()
	cfg := testenv.Kafka(t)
	topic := cfg.Name("small")
	_, err := kadm.NewClient(testenv.Client(t, cfg)).CreateTopic(t.Context(), 2, -1, map[string]*string{"max.message.bytes": new("5000")}, topic)
	require.NoError(t, err)
	testenv.AwaitConfigs(t, cfg)
	transactor := newTransactor(t, cfg)
	records := slices.Repeat([]*kgo.Record{{Topic: topic, Value: make([]byte, 1000)}}, 50)

	err = transactor.Commit(t.Context(), slices.Insert(slices.Clone(records), 31, &kgo.Record{Topic: topic, Value: make([]byte, 6000)}), mark(topic, "refused"))
	refused, ok := kafkaclient.Refused(err)
	require.True(t, ok, err)
	require.Equal(t, 31, refused.Index)
	require.False(t, refused.AlsoRefuses(records[0]))

	require.NoError(t, transactor.Commit(t.Context(), records, mark(topic, "fits")))
	requireState(t, cfg, transactor, topic, len(records), "fits")
}

func TestOnlyARecordThatWasRefusedAloneIsBlamed(t *testing.T) {
	t.Parallel()
	for code, blamed := range map[*kerr.Error]bool{kerr.InvalidRecord: true, kerr.InvalidTimestamp: false, kerr.TopicAuthorizationFailed: false} {
		cluster, cfg := fakeCluster(t, kversion.V3_7_0(), nil)
		testenv.Topics(t, cfg, 1, "t")
		cluster.ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
			cluster.KeepControl()
			resp := req.ResponseKind().(*kmsg.ProduceResponse)
			resp.Topics = []kmsg.ProduceResponseTopic{{Topic: "t", Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: code.Code}}}}
			if bytes.Contains(req.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records, []byte("invalid")) {
				return resp, nil, true
			}
			return nil, nil, false
		})
		transactor := newTransactor(t, cfg)
		records := slices.Repeat([]*kgo.Record{{Topic: "t", Value: []byte("good")}}, 20)

		err := transactor.Commit(t.Context(), slices.Insert(slices.Clone(records), 13, &kgo.Record{Topic: "t", Value: []byte("invalid")}), mark("t", "refused"))
		require.ErrorIs(t, err, kafkaclient.ErrNotWritten)
		refused, ok := kafkaclient.Refused(err)
		require.Equal(t, blamed, ok, err)
		if blamed {
			require.Equal(t, 13, refused.Index)
			require.NoError(t, transactor.Commit(t.Context(), records, mark("t", "good")))
			requireState(t, cfg, transactor, "t", len(records), "good")
		}
	}
}
