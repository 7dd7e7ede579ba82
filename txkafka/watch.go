package txkafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
)

const (
	watchInterval = 5 * time.Second
	watchTimeout  = 5 * time.Second
	// refusalLifetime is longer than the client waits to fetch again.
	refusalLifetime = 3 * time.Second
)

// health is what keeps a session from making progress, by source.
type health struct {
	mu                           sync.Mutex
	membership, brokers, commits error

	// An empty topic never shows that fetches work again, so a refusal expires.
	refusal   error
	refusedAt time.Time
}

func (h *health) fetchRefused(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.refusal, h.refusedAt = err, time.Now()
}

func (h *health) set(source *error, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	*source = err
}

func (s *session) ready() error {
	s.health.mu.Lock()
	defer s.health.mu.Unlock()
	if time.Since(s.health.refusedAt) > refusalLifetime {
		s.health.refusal = nil
	}
	return cmp.Or(s.health.brokers, s.health.membership, s.health.commits, s.health.refusal)
}

// watchLoop asks where the partitions end. Fetches tell that too, but not for a
// paused partition, which is the one that lags.
func (s *session) watchLoop() {
	var reported int64
	defer func() { s.cfg.Observer.Lag(float64(-reported)) }()

	for backoff.Sleep(s.ctx, watchInterval) == nil {
		lag, err := s.measureLag()
		s.health.set(&s.health.brokers, err)
		if errors.Is(err, kerr.UnknownTopicOrPartition) {
			s.logFetchError.Do(func() { s.log.Warn("the topic does not exist; waiting for it to be created") })
		}
		if err == nil {
			s.cfg.Observer.Lag(float64(lag - reported))
			reported = lag
		}
	}
}

func (s *session) measureLag() (int64, error) {
	ends, err := s.scheduler.list((*kadm.Client).ListCommittedOffsets)
	if err == nil && len(ends) != s.partitionCount {
		// The group's leader shares out added partitions once its client knows of them.
		s.partitionCount = len(ends)
		s.consumer.ForceMetadataRefresh()
	}
	if err != nil {
		return 0, err
	}
	unreadWithRecords := func(end kadm.ListedOffset) bool { return end.Offset > 0 && s.scheduler.unread(end.Partition) }
	if !slices.ContainsFunc(slices.Collect(maps.Values(ends)), unreadWithRecords) {
		return s.scheduler.lag(nil, ends), nil
	}
	// A group that has never committed stands at 0, wherever the log starts.
	starts, err := s.scheduler.list((*kadm.Client).ListStartOffsets)
	// If retention has emptied a partition, no fetch will show its gap, so it is looked for here too.
	for partition, start := range starts {
		if err := s.scheduler.startAt(partition, start.Offset); err != nil {
			return 0, err
		}
	}
	return s.scheduler.lag(starts, ends), err
}

// checkFirstFetch looks for a gap before the first records of a group that has no position.
func (sc *scheduler) checkFirstFetch(partition int32, firstOffset int64) error {
	if firstOffset == 0 || !sc.unread(partition) {
		return nil
	}
	// Aborted records and compaction leave offsets out too, so only the log's start is proof.
	var starts map[int32]kadm.ListedOffset
	err := backoff.Retry(sc.ctx, sc.log, "find where the partitions start", func() (err error) {
		starts, err = sc.list((*kadm.Client).ListStartOffsets)
		return err
	})
	if err != nil {
		return err
	}
	return sc.startAt(partition, min(starts[partition].Offset, firstOffset))
}

// startAt reports a gap if the group has no position and the partition's oldest records are gone.
// The group may only be new. But Kafka also forgets the positions of a group that stays away for
// long, and the two cases look the same.
func (sc *scheduler) startAt(partition int32, start int64) error {
	sc.startMu.Lock()
	defer sc.startMu.Unlock()
	if start == 0 || !sc.unread(partition) {
		return nil
	}
	if err := sc.reportGap(partition, start); err != nil {
		return err
	}
	sc.skipUnread(partition, start)
	sc.log.Warn("this group has no position, and the partition's oldest records are gone; "+
		"unless the group is new, raise the brokers' offsets.retention.minutes",
		"partition", partition, "starting_at", start)
	return nil
}

// reportGap fails only when the session has ended.
func (sc *scheduler) reportGap(partition int32, resumeAt int64) error {
	if sc.cfg.OnGap == nil {
		return nil
	}
	return backoff.Retry(sc.ctx, sc.log, "report a gap", func() error {
		return sc.cfg.OnGap(sc.ctx, Gap{Topic: sc.topic, Partition: partition, ResumeAt: resumeAt})
	})
}

// restartPartition goes on from the oldest record that the partition still has.
// Stopping would bring nothing back, and would let retention take more.
func (s *session) restartPartition(partition int32) error {
	starts, err := s.scheduler.list((*kadm.Client).ListStartOffsets)
	if err != nil {
		return err
	}
	start, listed := starts[partition]
	if !listed {
		return fmt.Errorf("topic %s has no such partition", s.topic)
	}
	s.jump(partition, start.Offset)
	return nil
}

// jump moves a position past records that the partition no longer has.
func (s *session) jump(partition int32, offset int64) {
	s.scheduler.startMu.Lock()
	defer s.scheduler.startMu.Unlock()
	if s.scheduler.reportGap(partition, offset) != nil {
		return // the next owner finds the same gap
	}
	position, resumeAt := s.scheduler.moveTo(partition, offset)
	s.consumer.SetOffsets(map[string]map[int32]kgo.EpochOffset{s.topic: {partition: {Epoch: -1, Offset: resumeAt}}})
	s.cfg.Observer.OffsetsLost()
	s.log.Error("RECORDS MAY BE LOST: the partition no longer holds this group's position; check the topic's retention",
		"partition", partition, "position", position, "resuming_at", resumeAt)
}

type offsetLister func(*kadm.Client, context.Context, ...string) (kadm.ListedOffsets, error)

func (sc *scheduler) list(lister offsetLister) (map[int32]kadm.ListedOffset, error) {
	ctx, cancel := context.WithTimeout(sc.ctx, watchTimeout)
	defer cancel()
	listed, err := lister(kadm.NewClient(sc.fetcher), ctx, sc.topic)
	if err == nil {
		err = listed.Error()
	}
	if err != nil {
		return nil, fmt.Errorf("list the offsets of %s: %w", sc.topic, err)
	}
	return listed[sc.topic], nil
}
