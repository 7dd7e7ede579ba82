package txkafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/kafkaclient"
)

const (
	// These bound a fetch as it is sent. Package kafkaclient bounds what it unpacks to.
	fetchPartitionBytes = 128 << 10
	fetchBytes          = 2 << 20
	// fetchWait is how long a broker holds a fetch that finds nothing. A partition that is resumed
	// or newly assigned may have to wait that long for the next fetch.
	fetchWait = 2 * time.Second
	// refetchPause is the longest pause after a fetch that was refused.
	refetchPause = 500 * time.Millisecond

	leaveTimeout = 2 * time.Second
)

var errShutDown = errors.New("shut down")

// session is one membership of the group, with the two clients that serve it.
// They are separate so that fetching goes on during a transaction.
type session struct {
	*subscription
	consumer   *kgo.Client
	transactor *kafkaclient.Transactor
	scheduler  *scheduler

	ctx context.Context
	end context.CancelCauseFunc

	disconnect context.CancelFunc
	connected  chan struct{} // closed once consumer is set, for its callbacks

	// commitMu keeps a partition from leaving in the middle of a commit.
	commitMu sync.Mutex

	partitionCount int // when watchLoop last looked

	health        health
	logFetchError rate.Sometimes
	logAbort      rate.Sometimes
}

func newSession(ctx context.Context, sub *subscription) (*session, error) {
	cluster := sub.cluster
	cluster.Topics = append(slices.Collect(maps.Keys(sub.outputTopics)), sub.topic)
	transactor, err := kafkaclient.NewTransactor(ctx, cluster.Committing(sub.cfg.Group, sub.topic), sub.transactionalID)
	if err != nil {
		return nil, err
	}
	s := &session{subscription: sub, transactor: transactor, connected: make(chan struct{})}
	s.logFetchError.Interval, s.logAbort.Interval = logInterval, logInterval
	s.health.set(&s.health.membership, errNotJoined)

	// The session outlives ctx by the shutdown grace.
	s.ctx, s.end = context.WithCancelCause(context.WithoutCancel(ctx))
	var clientCtx context.Context
	clientCtx, s.disconnect = context.WithCancel(context.Background())

	s.consumer, err = cluster.NewClient(append(cluster.Group(sub.cfg.Group),
		kgo.WithContext(clientCtx),
		kgo.ConsumeTopics(sub.topic),
		kgo.Balancers(kgo.CooperativeStickyBalancer()),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
		kgo.KeepControlRecords(), // to commit past a transaction's marker
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset().AtStart()),
		kgo.FetchMaxPartitionBytes(fetchPartitionBytes),
		kgo.FetchMaxBytes(fetchBytes),
		kgo.FetchMaxWait(fetchWait),
		kgo.MetadataMaxAge(5*time.Minute), // watchLoop notices added partitions, at no extra request
		kgo.OnPartitionsAssigned(s.onAssigned),
		kgo.OnOffsetsFetched(s.onOffsetsFetched),
		kgo.OnPartitionsRevoked(s.onRevoked),
		kgo.OnPartitionsLost(s.onLost),
	)...)
	if err != nil {
		s.end(err)
		s.disconnect()
		transactor.Close()
		return nil, err
	}
	s.scheduler = newScheduler(s.ctx, sub, s.consumer, ctx.Done())
	close(s.connected)
	return s, nil
}

// run returns nil after an orderly shutdown, or why the session cannot go on.
func (s *session) run(ctx context.Context) error {
	var loops sync.WaitGroup
	loops.Go(s.pollLoop)
	loops.Go(s.commitLoop)
	loops.Go(s.watchLoop)

	select {
	case <-s.ctx.Done():
	case <-ctx.Done():
		s.scheduler.drain(s.cfg.ShutdownGrace)
		s.commitMu.Lock()
		s.commitLastTime()
		s.end(errShutDown)
		s.commitMu.Unlock()
	}
	loops.Wait()
	s.close()

	if err := context.Cause(s.ctx); !errors.Is(err, errShutDown) {
		return err
	}
	return nil
}

func (s *session) close() {
	s.consumer.AllowRebalance()
	// Leaving saves the others the session timeout, but is not worth a long wait.
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	_ = s.consumer.LeaveGroupContext(ctx)
	s.disconnect()
	s.consumer.Close()
	s.consumer.AllowRebalance() // Close polls once more, which would block its own clean-up
	s.transactor.Close()
	s.scheduler.close()
}

func (s *session) pollLoop() {
	for failures := 0; ; {
		s.scheduler.awaitRoom()
		fetches := s.consumer.PollFetches(s.ctx)
		if s.ctx.Err() != nil {
			return
		}
		fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
			if err := s.scheduler.receive(fetched.Partition, fetched.Records); err != nil {
				s.end(err)
			}
			if fetched.Err != nil {
				s.onFetchError(fetched.Partition, fetched.Err)
			}
		})
		s.consumer.AllowRebalance()

		// A broker refuses a fetch at once, and the client asks again as soon as we poll.
		if fetches.NumRecords() > 0 {
			failures = 0
		} else if fetches.Err() != nil {
			failures++
			_ = backoff.Sleep(s.ctx, min(backoff.Delay(failures), refetchPause))
		}
	}
}

func (s *session) onFetchError(partition int32, err error) {
	truncated, isTruncated := errors.AsType[*kgo.ErrDataLoss](err)
	switch {
	case isTruncated:
		s.jump(partition, truncated.ResetTo)
	case errors.Is(err, kerr.OffsetOutOfRange):
		if err := s.restartPartition(partition); err != nil {
			s.end(fmt.Errorf("partition %d is out of range: %w", partition, err))
		}
	case errors.Is(err, kerr.UnknownTopicID):
		// Only a new client can read a topic that was deleted and made again.
		s.end(fmt.Errorf("the topic seems to have been deleted, with any records not yet read: %w", err))
	default:
		if _, aboutGroup := errors.AsType[*kgo.ErrGroupSession](err); partition >= 0 && !aboutGroup {
			s.health.fetchRefused(fmt.Errorf("fetch partition %d: %w", partition, err))
		}
		s.logFetchError.Do(func() { s.log.Warn("cannot fetch", "error", err) })
	}
}

func (s *session) onAssigned(context.Context, *kgo.Client, map[string][]int32) {
	s.health.set(&s.health.membership, nil)
}

// onOffsetsFetched runs before a new partition's first fetch, and after any
// transaction of its last owner has ended.
func (s *session) onOffsetsFetched(_ context.Context, client *kgo.Client, resp *kmsg.OffsetFetchResponse) error {
	<-s.connected
	member, _ := client.GroupMetadata()
	for _, topic := range resp.Topics {
		for _, committed := range topic.Partitions {
			if err := kerr.ErrorForCode(committed.ErrorCode); err != nil {
				err = fmt.Errorf("read the position of partition %d: %w", committed.Partition, err)
				s.end(err)
				return err
			}
			var metadata string
			if committed.Metadata != nil {
				metadata = *committed.Metadata
			}
			s.scheduler.assign(committed.Partition, member, resume(committed.Offset, metadata))
		}
	}
	return nil
}

// onRevoked does not wait for records in flight: the next owner repeats them.
func (s *session) onRevoked(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
	<-s.connected
	if len(revoked[s.topic]) == 0 {
		return
	}
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	_ = s.commit(s.scheduler.snapshot()) // what it leaves uncommitted is repeated too
	s.scheduler.drop(revoked[s.topic])
}

func (s *session) onLost(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
	<-s.connected
	s.health.set(&s.health.membership, errNotJoined)
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	s.scheduler.drop(lost[s.topic])
}
