package kafkaclient_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
)

// scene is a cluster below transaction.version 2 whose coordinator says what the test wants.
// The repairs that succeed are tested on Apache Kafka, in e2e/faults.
type scene struct {
	*testing.T
	cluster *kfake.Cluster
	cfg     kafka.Config
	views   sync.Map     // of the transactional ids
	ends    atomic.Int32 // EndTxn requests
	fences  atomic.Int32 // InitProducerId requests
	markers sync.Map     // producer ids that got a WriteTxnMarkers request
}

const gatewayID = "gateway-ABCDEFGHIJKLMNOPQRSTUVWXYZ-0"

type view = kmsg.DescribeTransactionsResponseTransactionState

func newScene(t *testing.T, changes map[kmsg.Key]int16) *scene {
	t.Parallel()
	s := &scene{T: t}
	s.cluster, s.cfg = fakeCluster(t, kversion.V3_7_0(), changes)
	testenv.Topics(t, s.cfg, 1, "t")
	s.on(kmsg.EndTxn, func(kmsg.Request) kmsg.Response { s.ends.Add(1); return nil })
	s.on(kmsg.InitProducerID, func(kmsg.Request) kmsg.Response { s.fences.Add(1); return nil })
	s.on(kmsg.WriteTxnMarkers, func(req kmsg.Request) kmsg.Response {
		s.markers.Store(req.(*kmsg.WriteTxnMarkersRequest).Markers[0].ProducerID, true)
		return req.ResponseKind()
	})
	s.on(kmsg.DescribeTransactions, func(req kmsg.Request) kmsg.Response {
		v, ok := s.views.Load(req.(*kmsg.DescribeTransactionsRequest).TransactionalIDs[0])
		if !ok {
			return nil
		}
		resp := req.ResponseKind().(*kmsg.DescribeTransactionsResponse)
		resp.TransactionStates = []view{v.(view)}
		return resp
	})
	s.on(kmsg.ListTransactions, func(req kmsg.Request) kmsg.Response {
		resp := req.ResponseKind().(*kmsg.ListTransactionsResponse)
		for id := range s.views.Range {
			resp.TransactionStates = append(resp.TransactionStates, kmsg.ListTransactionsResponseTransactionState{TransactionalID: id.(string)})
		}
		return resp
	})
	return s
}

// on sees every request of a kind. The cluster answers those for which answer returns nil.
func (s *scene) on(key kmsg.Key, answer func(kmsg.Request) kmsg.Response) {
	s.cluster.ControlKey(key.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		s.cluster.KeepControl()
		resp := answer(req)
		return resp, nil, resp != nil
	})
}

// leaveOpen opens a transaction on the topic. The coordinator then claims the state, some epochs later.
func (s *scene) leaveOpen(id, state string, epochsLater int16) view {
	client := testenv.Client(s, s.cfg, kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute))
	require.NoError(s, client.BeginTransaction())
	record, err := client.ProduceSync(s.Context(), &kgo.Record{Topic: "t"}).First()
	require.NoError(s, err)
	v := view{TransactionalID: id, State: state, ProducerID: record.ProducerID, ProducerEpoch: record.ProducerEpoch + epochsLater}
	s.views.Store(id, v)
	return v
}

func (s *scene) watch(groups ...string) *kafkaclient.Watchdog {
	watchdog := kafka.NewWatchdog(s.cfg, groups, testenv.Logger(s), nil)
	var running sync.WaitGroup
	running.Go(func() { _ = watchdog.Run(s.Context()) })
	s.Cleanup(running.Wait)
	return watchdog
}

func (s *scene) tookMarker(v view) bool {
	_, ok := s.markers.LoadAndDelete(v.ProducerID)
	return ok
}

func TestTheWatchdogLeavesOtherApplicationsAlone(t *testing.T) {
	s := newScene(t, nil)
	theirs := s.leaveOpen("payment-service-1", "CompleteCommit", 0)
	ours := s.leaveOpen(gatewayID, "CompleteCommit", 0)
	s.watch("payment")
	for range 2 { // so that one sweep has run to its end
		testenv.Eventually(t, "a repair", func() bool { return s.tookMarker(ours) })
	}
	require.False(t, s.tookMarker(theirs))
	require.Zero(t, s.ends.Load())
}

// On a slow cluster, every look can find a group inside one transaction or another.
func TestAPositionThatMovesRaisesNoAlarm(t *testing.T) {
	s := newScene(t, nil)
	var moves atomic.Int64
	s.on(kmsg.OffsetFetch, func(req kmsg.Request) kmsg.Response {
		asked, resp := req.(*kmsg.OffsetFetchRequest), req.ResponseKind().(*kmsg.OffsetFetchResponse)
		group, position := asked.Group, kmsg.OffsetFetchResponseTopicPartition{}
		if asked.RequireStable {
			position.ErrorCode = kerr.UnstableOffsetCommit.Code
		} else if group == "slow" {
			position.Offset = moves.Add(1)
		}
		resp.Topics = []kmsg.OffsetFetchResponseTopic{{Topic: "t", Partitions: []kmsg.OffsetFetchResponseTopicPartition{position}}}
		return resp
	})
	s.cfg.TransactionTimeout = -3 * time.Second // which cuts the watchdog's patience to 6 s
	slow := s.watch("slow")
	testenv.Eventually(t, "the first look", func() bool { return moves.Load() > 0 || slow.Ready(t.Context()) != nil })
	stuck := s.watch("stuck")
	testenv.Eventually(t, "an alarm for the group that is stuck", func() bool { return stuck.Ready(t.Context()) != nil })
	require.NoError(t, slow.Ready(t.Context()))
}

func TestARepairNeedsNoWriteTxnMarkers(t *testing.T) {
	s := newScene(t, map[kmsg.Key]int16{kmsg.WriteTxnMarkers: -1})
	s.leaveOpen(gatewayID, "CompleteCommit", 0)
	s.watch()
	testenv.Eventually(t, "a repair by the coordinator", func() bool { return s.ends.Load() > 0 })
}

func TestALaterHoldersCommitIsNotGivenToAHangingTransaction(t *testing.T) {
	s := newScene(t, nil)
	s.leaveOpen("writer", "CompleteCommit", 1)
	_, err := kafkaclient.NewTransactor(t.Context(), s.cfg.Cluster(), "writer")
	require.ErrorIs(t, err, kafkaclient.ErrHanging)
}

func TestATakeoverDoesNotAbortASlowRepair(t *testing.T) {
	s := newScene(t, nil)
	s.leaveOpen("writer", "Ongoing", 1)
	before := s.fences.Load()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err := kafkaclient.NewTransactor(ctx, s.cfg.Cluster(), "writer")
	require.Error(t, err)
	require.Equal(t, before, s.fences.Load())
}

func TestATakeoverDoesNotCommitWhatTheLastHolderHasJustBegun(t *testing.T) {
	s := newScene(t, nil)
	v := s.leaveOpen("writer", "CompleteCommit", 0)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	s.on(kmsg.DescribeProducers, func(req kmsg.Request) kmsg.Response {
		v.State = "Ongoing"
		s.views.Store("writer", v)
		resp := req.ResponseKind().(*kmsg.DescribeProducersResponse)
		denied := kerr.TopicAuthorizationFailed.Code
		resp.Topics = []kmsg.DescribeProducersResponseTopic{{Topic: "t", Partitions: []kmsg.DescribeProducersResponseTopicPartition{{ErrorCode: denied}}}}
		return resp
	})
	_, err := kafkaclient.NewTransactor(ctx, s.cfg.Cluster(), "writer")
	require.Error(t, err)
	require.Zero(t, s.ends.Load())
}

// One watchdog's marker may have ended the transaction while another's is still on its way.
func TestAnIdleProducerIsSpentByAMarkerThatCameLate(t *testing.T) {
	s := newScene(t, nil)
	transactor := newTransactor(t, s.cfg)
	arrives := time.Now().Add(4 * time.Second)
	s.on(kmsg.OffsetFetch, func(req kmsg.Request) kmsg.Response {
		s.cluster.SleepControl(func() { time.Sleep(time.Until(arrives)) })
		return nil
	})
	require.NoError(t, transactor.Commit(t.Context(), []*kgo.Record{{Topic: "t"}}, mark("t", "first")))
	testenv.Eventually(t, "the producer to be spent", transactor.Spent)
}

func TestAnotherProducerStallsNoneWhereNothingCanBeRepaired(t *testing.T) {
	s := newScene(t, map[kmsg.Key]int16{kmsg.DescribeProducers: -1})
	s.leaveOpen("stranger", "Ongoing", 0)
	transactor := newTransactor(t, s.cfg)
	for range 2 {
		require.NoError(t, transactor.Append(t.Context(), []*kgo.Record{{Topic: "t"}}))
	}
}

func TestTheLookForMarkersFollowsACoordinatorThatMoves(t *testing.T) {
	s := newScene(t, nil)
	transactor := newTransactor(t, s.cfg)
	commit := func() {
		require.NoError(t, transactor.Commit(t.Context(), []*kgo.Record{{Topic: "t"}}, mark("t", "token")))
	}
	commit()
	commit() // which has found the coordinator, to look for the markers of the first

	var foundAgain atomic.Bool
	s.on(kmsg.FindCoordinator, func(kmsg.Request) kmsg.Response { foundAgain.Store(true); return nil })
	s.on(kmsg.OffsetFetch, func(req kmsg.Request) kmsg.Response {
		if foundAgain.Load() {
			return nil
		}
		resp := req.ResponseKind().(*kmsg.OffsetFetchResponse)
		resp.ErrorCode = kerr.NotCoordinator.Code
		return resp
	})
	commit()
	commit()
	require.True(t, foundAgain.Load())
}

// A sweep that fails forgets what it has seen, and a repair takes two sweeps in a row.
func TestTheWatchdogRepairsWhileACoordinatorKeepsLoading(t *testing.T) {
	s := newScene(t, nil)
	ours := s.leaveOpen(gatewayID, "CompleteCommit", 0)
	var asked atomic.Int32
	s.on(kmsg.OffsetFetch, func(req kmsg.Request) kmsg.Response {
		if asked.Add(1)%4 == 0 {
			return nil
		}
		resp := req.ResponseKind().(*kmsg.OffsetFetchResponse)
		resp.ErrorCode = kerr.CoordinatorLoadInProgress.Code
		return resp
	})
	s.watch("payment")
	testenv.Eventually(t, "a repair", func() bool { return s.tookMarker(ours) })
}
