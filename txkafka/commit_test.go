package txkafka_test

import (
	"errors"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/txkafka"
)

// These tests need a broker that fails on cue, so they always use kfake.
// e2e/faults does the like to real brokers through a proxy.
func TestOutputsAppearOnceWhateverBefallsACommit(t *testing.T) {
	t.Parallel()
	type fault func(*lossyListener, kmsg.Request) (kmsg.Response, error, bool)
	hangUp := func(*lossyListener, kmsg.Request) (kmsg.Response, error, bool) {
		return nil, errors.New("hang up"), true
	}
	loseAnswers := func(l *lossyListener, _ kmsg.Request) (kmsg.Response, error, bool) {
		l.loseNext.Store(true)
		return nil, nil, false
	}
	refuseOffsets := func(_ *lossyListener, req kmsg.Request) (kmsg.Response, error, bool) {
		resp := req.ResponseKind().(*kmsg.TxnOffsetCommitResponse)
		resp.Topics = []kmsg.TxnOffsetCommitResponseTopic{{
			Partitions: []kmsg.TxnOffsetCommitResponseTopicPartition{{ErrorCode: kerr.IllegalGeneration.Code}},
		}}
		return resp, nil, true
	}
	fence := func(_ *lossyListener, req kmsg.Request) (kmsg.Response, error, bool) {
		resp := req.ResponseKind().(*kmsg.EndTxnResponse)
		resp.ErrorCode = kerr.ProducerFenced.Code
		return resp, nil, true
	}

	for name, c := range map[string]struct {
		key     kmsg.Key
		fault   fault
		outcome string // that the member must have met, if any
	}{
		"offsets are refused":           {kmsg.TxnOffsetCommit, refuseOffsets, "aborted"},
		"the producer is fenced":        {kmsg.EndTxn, fence, "unknown"},
		"the commit never arrives":      {kmsg.EndTxn, hangUp, ""},
		"the commit's answer is lost":   {kmsg.EndTxn, loseAnswers, ""},
		"the offsets' answer is lost":   {kmsg.TxnOffsetCommit, loseAnswers, ""},
		"a plain commit's answer fails": {kmsg.OffsetCommit, hangUp, "unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, listener := startLossyCluster(t)
			r := newRigOn(t, kafka.Config{Brokers: cluster.ListenAddrs()}, 3)

			var calls, faults atomic.Int64
			cluster.ControlKey(int16(c.key), func(req kmsg.Request) (kmsg.Response, error, bool) {
				cluster.KeepControl()
				if calls.Add(1)%3 != 1 || faults.Load() == 3 {
					return nil, nil, false
				}
				faults.Add(1)
				return c.fault(listener, req)
			})

			handler := r.echo
			if c.key == kmsg.OffsetCommit {
				handler = func(*message.Message) ([]*message.Message, error) { return nil, nil }
			}
			m := r.join(handler, func(c *txkafka.Config) { c.MaxInFlight = 16 })
			testenv.Eventually(t, "three faults", func() bool {
				r.produce(50, func(n int) string { return strconv.Itoa(n % 30) })
				return faults.Load() == 3
			})

			if c.key == kmsg.OffsetCommit {
				r.awaitNoLag()
			} else {
				r.requireEachOnce()
			}
			require.Equal(t, strings.HasSuffix(name, "is lost"), listener.lost.Load() > 0)
			if c.outcome != "" {
				require.Positive(t, m.metric("payonce_consumer_commits_total", c.outcome))
			}
		})
	}
}

// Each new membership rebalances the whole group and repeats what was in flight.
func TestMembershipsThatKeepFailingComeFurtherApart(t *testing.T) {
	t.Parallel()
	cluster, _ := startLossyCluster(t)
	r := newRigOn(t, kafka.Config{Brokers: cluster.ListenAddrs()}, 1)
	r.produce(1, nil)

	const failures = 5
	tries := make(chan time.Time, failures+1)
	cluster.ControlKey(int16(kmsg.EndTxn), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if tries <- time.Now(); len(tries) > failures {
			cluster.DropControl()
			return nil, nil, false
		}
		cluster.KeepControl()
		resp := req.ResponseKind().(*kmsg.EndTxnResponse)
		resp.ErrorCode = kerr.ProducerFenced.Code
		return resp, nil, true
	})
	r.join(r.echo)
	r.requireEachOnce()

	for range failures - 1 {
		<-tries
	}
	lastFailure, success := <-tries, <-tries
	require.GreaterOrEqual(t, success.Sub(lastFailure), 400*time.Millisecond)
}

// The client sends such a write again until the commit times out, which ends the membership.
func TestAMemberIsNotReadyWhileItsOutputsHaveTooFewReplicas(t *testing.T) {
	t.Parallel()
	cluster, _ := startLossyCluster(t)
	r := newRigOn(t, kafka.Config{Brokers: cluster.ListenAddrs(), TransactionTimeout: time.Second}, 1)
	r.produce(3, nil)

	var mended atomic.Bool
	cluster.ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		topic, resp := req.(*kmsg.ProduceRequest).Topics[0], req.ResponseKind().(*kmsg.ProduceResponse)
		resp.Topics = []kmsg.ProduceResponseTopic{{
			Topic: topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.NotEnoughReplicas.Code}},
		}}
		return resp, nil, !mended.Load()
	})
	m := r.join(r.echo)
	testenv.Eventually(t, "the next membership to report it", func() bool { return errors.Is(m.Ready(t.Context()), kafkaclient.ErrNotWritten) })
	mended.Store(true)
	r.requireEachOnce()
	testenv.Eventually(t, "the member to be ready", func() bool { return m.Ready(t.Context()) == nil })
}

func startLossyCluster(t *testing.T) (*kfake.Cluster, *lossyListener) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	listener := &lossyListener{Listener: inner}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.GroupMinSessionTimeout(time.Second),
		kfake.ListenFn(func(_, _ string) (net.Listener, error) { return listener, nil }))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return cluster, listener
}

// lossyListener can hang up on a transactional producer in place of its next answer.
type lossyListener struct {
	net.Listener
	loseNext atomic.Bool
	lost     atomic.Int64
}

func (l *lossyListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &lossyConn{Conn: conn, listener: l}, err
}

type lossyConn struct {
	net.Conn
	listener      *lossyListener
	transactional atomic.Bool
}

func (c *lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	// kfake reads a request's length apart from its body, which starts with its key.
	if n > 4 && p[0] == 0 && (kmsg.Key(p[1]) == kmsg.EndTxn || kmsg.Key(p[1]) == kmsg.TxnOffsetCommit) {
		c.transactional.Store(true)
	}
	return n, err
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if c.transactional.Load() && c.listener.loseNext.Swap(false) {
		c.listener.lost.Add(1)
		return 0, errors.Join(net.ErrClosed, c.Close())
	}
	return c.Conn.Write(p)
}
