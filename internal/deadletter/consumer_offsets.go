package deadletter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/txkafka"
)

const (
	topicMarkPrefix  = "topic-id:"
	topicCheckPeriod = 2 * time.Second
	adminTimeout     = 8 * time.Second

	quietPeriod      = time.Second // without a letter, before skipMarkers runs
	markerFetchBytes = 16 << 10
)

// consumerConfig is what the consumer and its offsetGuard both need.
type consumerConfig struct {
	kafka kafka.Config
	topic string // the full name, which is also the name of the consumer group
	log   *slog.Logger
	gaps  prometheus.Counter
	onGap func(context.Context, txkafka.Gap) error // may be nil
}

// offsetGuard checks the group's committed offsets at the start of each session. Given an offset that the topic no
// longer has, sarama either skips ahead silently or fails every session for ever. The guard reports the gap instead,
// and goes on from the oldest record left.
//
// It also puts the topic's id into every commit. If the topic is deleted and created again, the old offsets then
// show that they belong to another topic.
//
// It implements SaramaTracer because that is the subscriber's only hook into a session.
type offsetGuard struct {
	wmkafka.SaramaTracer // nil: a subscriber in a group calls only WrapConsumerGroupHandler
	consumerConfig
	admin      *kadm.Client
	inGroup    *atomic.Bool // true during a session
	topicMark  string       // the topic's id, as the metadata of a commit
	partitions int
}

func newOffsetGuard(ctx context.Context, cfg consumerConfig, admin *kadm.Client, inGroup *atomic.Bool) (*offsetGuard, error) {
	g := &offsetGuard{consumerConfig: cfg, admin: admin, inGroup: inGroup}
	var err error
	g.topicMark, g.partitions, err = g.lookUp(ctx)
	return g, err
}

func (g *offsetGuard) lookUp(ctx context.Context) (mark string, partitions int, err error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	topics, err := g.admin.ListTopics(ctx, g.topic)
	if err = errors.Join(err, topics.Error()); err != nil {
		return "", 0, fmt.Errorf("look up topic %s (`payonce setup` creates it): %w", g.topic, err)
	}
	return topicMarkPrefix + topics[g.topic].ID.String(), len(topics[g.topic].Partitions), nil
}

// watchTopic returns when the topic is out of reach, has been replaced or has more partitions, so that the consumer
// starts over. Left running, a session would use its old offsets on a new topic, and would take ten minutes to notice
// a new partition.
func (g *offsetGuard) watchTopic(ctx context.Context) error {
	for {
		if err := backoff.Sleep(ctx, topicCheckPeriod); err != nil {
			return err
		}
		mark, partitions, err := g.lookUp(ctx)
		if err != nil {
			return err
		}
		if mark != g.topicMark {
			return fmt.Errorf("topic %s was deleted and created again", g.topic)
		}
		if partitions > g.partitions {
			return fmt.Errorf("topic %s now has %d partitions", g.topic, partitions)
		}
	}
}

// repairOffsets reports each of the session's partitions that has lost records, and moves it to its oldest record.
func (g *offsetGuard) repairOffsets(session sarama.ConsumerGroupSession) error {
	ctx, cancel := context.WithTimeout(session.Context(), adminTimeout)
	defer cancel()
	topic := g.topic
	commits, commitsErr := g.admin.FetchOffsets(ctx, topic)
	starts, startsErr := g.admin.ListStartOffsets(ctx, topic)
	ends, endsErr := g.admin.ListEndOffsets(ctx, topic)
	if err := errors.Join(commitsErr, commits.Error(), startsErr, starts.Error(), endsErr, ends.Error()); err != nil {
		return fmt.Errorf("check the offsets of %s: %w", topic, err)
	}

	for _, partition := range session.Claims()[topic] {
		commit, committed := commits.Lookup(topic, partition)
		start, hasStart := starts.Lookup(topic, partition)
		end, hasEnd := ends.Lookup(topic, partition)
		if !hasStart || !hasEnd {
			continue
		}
		var problem string
		hasPosition := committed && commit.At >= 0
		switch {
		case !hasPosition && start.Offset == 0:
			continue
		case !hasPosition:
			problem = "this group has no position, and the oldest dead letters are gone; " +
				"unless the group is new, raise the brokers' offsets.retention.minutes"
		case strings.HasPrefix(commit.Metadata, topicMarkPrefix) && commit.Metadata != g.topicMark, commit.At > end.Offset:
			problem = "the dead-letter topic was replaced or truncated, perhaps with letters that were not stored yet"
		case commit.At < start.Offset:
			problem = "dead letters were deleted before they were stored: raise the topic's retention"
		default:
			continue
		}
		if g.onGap != nil {
			if err := g.onGap(session.Context(), txkafka.Gap{Topic: topic, Partition: partition, ResumeAt: start.Offset}); err != nil {
				return err
			}
		}
		log := g.log.With("topic", topic, "partition", partition, "resuming_at", start.Offset)
		if hasPosition {
			log.Error(problem, "committed", commit.At)
			g.gaps.Inc()
		} else {
			log.Warn(problem) // no alert, since a new group has lost nothing
		}
		// Both are needed: MarkOffset moves only forwards, and ResetOffset only backwards.
		session.MarkOffset(topic, partition, start.Offset, g.topicMark)
		session.ResetOffset(topic, partition, start.Offset, g.topicMark)
	}
	return nil
}

// skipMarkers moves a position past the transaction markers that follow it. Sarama hides markers, so its position stays
// just before the last one. When retention deletes that marker from a quiet partition, it would look like a gap.
//
// A failure is ignored: at worst it leads to such a false alarm, and the next letter or session tries again.
func (g *offsetGuard) skipMarkers(ctx context.Context, session sarama.ConsumerGroupSession, partition int32, position int64) {
	if position < 0 { // the group has none yet
		return
	}
	client, err := g.kafka.NewClient(
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{g.topic: {partition: kgo.NewOffset().At(position)}}),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()), // a reset would carry the position over a real gap
		kgo.KeepControlRecords(), kgo.FetchMaxPartitionBytes(markerFetchBytes))
	if err != nil {
		return
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	for {
		fetches := client.PollFetches(ctx)
		for record := range fetches.RecordsAll() {
			if !record.Attrs.IsControl() {
				return
			}
			session.MarkOffset(g.topic, partition, record.Offset+1, g.topicMark)
		}
		if fetches.Err() != nil {
			return
		}
	}
}

func (g *offsetGuard) WrapConsumerGroupHandler(next sarama.ConsumerGroupHandler) sarama.ConsumerGroupHandler {
	return guardedHandler{guard: g, next: next}
}

// guardedHandler adds the guard's steps to the subscriber's own handler of a session.
type guardedHandler struct {
	guard *offsetGuard
	next  sarama.ConsumerGroupHandler
}

func (h guardedHandler) Setup(session sarama.ConsumerGroupSession) error {
	if err := h.guard.repairOffsets(session); err != nil {
		return err
	}
	h.guard.inGroup.Store(true)
	return h.next.Setup(session)
}

// ConsumeClaim consumes one partition, and calls skipMarkers whenever the partition has gone quiet.
func (h guardedHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	marking := markingSession{session, h.guard.topicMark, make(chan int64, 1)}
	marking.moved <- claim.InitialOffset()
	ctx, stop := context.WithCancel(session.Context())
	var follower sync.WaitGroup
	follower.Go(func() {
		for {
			select {
			case position := <-marking.moved:
				if backoff.Sleep(ctx, quietPeriod) == nil && len(marking.moved) == 0 {
					h.guard.skipMarkers(ctx, session, claim.Partition(), position)
				}
			case <-ctx.Done():
				return
			}
		}
	})
	defer follower.Wait()
	defer stop()
	return h.next.ConsumeClaim(marking, claim)
}

func (h guardedHandler) Cleanup(session sarama.ConsumerGroupSession) error {
	h.guard.inGroup.Store(false)
	return h.next.Cleanup(session)
}

// markingSession adds the topic's id to each commit, and tells ConsumeClaim where the partition is.
type markingSession struct {
	sarama.ConsumerGroupSession
	topicMark string
	moved     chan int64 // holds the newest position, until skipMarkers gets it
}

func (s markingSession) MarkMessage(m *sarama.ConsumerMessage, _ string) {
	s.ConsumerGroupSession.MarkMessage(m, s.topicMark)
	select {
	case <-s.moved:
	default:
	}
	s.moved <- m.Offset + 1
}
