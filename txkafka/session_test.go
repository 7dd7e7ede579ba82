package txkafka_test

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

func TestATopicThatIsDeletedAndMadeAgainIsPickedUp(t *testing.T) {
	t.Parallel()
	for _, topic := range []string{"in", "out"} {
		t.Run(topic, func(t *testing.T) {
			r := newRig(t, 1)
			r.produce(1, nil)
			r.join(r.echo)
			r.requireEachOnce()

			testenv.Recreate(t, r.kafka, 1, topic)

			r.produce(5, nil)
			testenv.Eventually(t, "the last number to come out", func() bool {
				return slices.ContainsFunc(testenv.ReadAll(t, r.kafka, r.out), func(out *kgo.Record) bool { return number(out.Value) == 5 })
			})
		})
	}
}

func TestALostMembershipIsNotBlamedOnAPartition(t *testing.T) {
	t.Parallel()
	cluster, _ := startLossyCluster(t)
	r := newRigOn(t, kafka.Config{Brokers: cluster.ListenAddrs()}, 1)
	var lost atomic.Bool
	cluster.ControlKey(int16(kmsg.Heartbeat), func(req kmsg.Request) (kmsg.Response, error, bool) {
		lost.Store(true)
		resp := req.ResponseKind().(*kmsg.HeartbeatResponse)
		resp.ErrorCode = kerr.IllegalGeneration.Code
		return resp, nil, true
	})
	m := r.join(r.echo)
	testenv.Eventually(t, "the membership to be lost", lost.Load)
	r.produce(1, nil)
	r.awaitOutputs(1)
	require.NotContains(t, fmt.Sprint(m.Ready(t.Context())), "fetch partition")
}

func TestFetchesThatKeepFailingComeFurtherApartAndShowInReady(t *testing.T) {
	t.Parallel()
	cluster, _ := startLossyCluster(t)
	r := newRigOn(t, kafka.Config{Brokers: cluster.ListenAddrs()}, 1)
	r.produce(1, nil)

	const failures = 7
	tries := make(chan time.Time, failures)
	cluster.ControlKey(int16(kmsg.Fetch), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if tries <- time.Now(); len(tries) < failures {
			cluster.KeepControl()
		} else {
			cluster.DropControl()
		}
		topic := req.(*kmsg.FetchRequest).Topics[0]
		resp := req.ResponseKind().(*kmsg.FetchResponse)
		resp.Topics = []kmsg.FetchResponseTopic{{Topic: topic.Topic, TopicID: topic.TopicID,
			Partitions: []kmsg.FetchResponseTopicPartition{{ErrorCode: kerr.TopicAuthorizationFailed.Code, PreferredReadReplica: -1}},
		}}
		return resp, nil, true
	})
	m := r.join(r.echo)
	testenv.Eventually(t, "the refusal", func() bool { return errors.Is(m.Ready(t.Context()), kerr.TopicAuthorizationFailed) })
	r.awaitNoLag()
	testenv.Eventually(t, "readiness", func() bool { return m.Ready(t.Context()) == nil })

	first := <-tries
	for range failures - 2 {
		<-tries
	}
	require.GreaterOrEqual(t, (<-tries).Sub(first), 500*time.Millisecond)
}
