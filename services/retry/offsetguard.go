package retry

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/IBM/sarama"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/kafka"
)

const (
	topicMarkPrefix  = "topic-id:"
	topicCheckPeriod = 2 * time.Second
	adminTimeout     = 8 * time.Second
)

// offsetGuard checks the group's committed offsets before each session consumes. Given an offset that the topic no
// longer has, sarama either jumps without a word or fails every session for ever; the guard reports the gap and goes
// on from the oldest record left. Each commit names the topic's id, which exposes offsets of a deleted topic of the
// same name.
//
// It poses as a tracer because that is the subscriber's only hook into a session.
type offsetGuard struct {
	wmkafka.SaramaTracer // nil: a subscriber in a group calls only WrapConsumerGroupHandler
	sub                  *subscription
	admin                *kadm.Client
	topicMark            string
}

func newOffsetGuard(ctx context.Context, sub *subscription, admin *kadm.Client) (*offsetGuard, error) {
	g := &offsetGuard{sub: sub, admin: admin}
	var err error
	g.topicMark, err = g.currentMark(ctx)
	return g, err
}

func (g *offsetGuard) currentMark(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	topics, err := g.admin.ListTopics(ctx, g.sub.topic)
	if err = errors.Join(err, topics.Error()); err != nil {
		return "", fmt.Errorf("look up topic %s (`payonce setup` creates it): %w", g.sub.topic, err)
	}
	return topicMarkPrefix + topics[g.sub.topic].ID.String(), nil
}

// watchTopic returns when the topic is out of reach or has been replaced. A running session would carry its offsets
// over into the new topic.
func (g *offsetGuard) watchTopic(ctx context.Context) error {
	for {
		if err := backoff.Sleep(ctx, topicCheckPeriod); err != nil {
			return err
		}
		mark, err := g.currentMark(ctx)
		if err != nil {
			return err
		}
		if mark != g.topicMark {
			return fmt.Errorf("topic %s was deleted and created again", g.sub.topic)
		}
	}
}

func (g *offsetGuard) repairOffsets(session sarama.ConsumerGroupSession) error {
	ctx, cancel := context.WithTimeout(session.Context(), adminTimeout)
	defer cancel()
	topic := g.sub.topic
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
		switch {
		case !committed || commit.At < 0:
			if start.Offset == 0 {
				continue
			}
			problem = "this group has no position, and the oldest dead letters are gone: raise the brokers' offsets.retention.minutes"
		case strings.HasPrefix(commit.Metadata, topicMarkPrefix) && commit.Metadata != g.topicMark, commit.At > end.Offset:
			problem = "the dead-letter topic was replaced or truncated, perhaps with letters that were not stored yet"
		case commit.At < start.Offset:
			problem = "dead letters were deleted before they were stored: raise the topic's retention"
		default:
			continue
		}
		if err := g.sub.kafka.ReportGap(session.Context(), kafka.Gap{Topic: topic, Partition: partition, ResumeAt: start.Offset}); err != nil {
			return err
		}
		g.sub.log.Error(problem, "topic", topic, "partition", partition, "committed", commit.At, "resuming_at", start.Offset)
		g.sub.gaps.Inc()
		// One of these moves only forwards, the other only backwards.
		session.MarkOffset(topic, partition, start.Offset, g.topicMark)
		session.ResetOffset(topic, partition, start.Offset, g.topicMark)
	}
	return nil
}

func (g *offsetGuard) WrapConsumerGroupHandler(next sarama.ConsumerGroupHandler) sarama.ConsumerGroupHandler {
	return guardedHandler{guard: g, next: next}
}

type guardedHandler struct {
	guard *offsetGuard
	next  sarama.ConsumerGroupHandler
}

func (h guardedHandler) Setup(session sarama.ConsumerGroupSession) error {
	if err := h.guard.repairOffsets(session); err != nil {
		return err
	}
	h.guard.sub.joined.Store(true)
	return h.next.Setup(session)
}

func (h guardedHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	return h.next.ConsumeClaim(markingSession{session, h.guard.topicMark}, claim)
}

func (h guardedHandler) Cleanup(session sarama.ConsumerGroupSession) error {
	h.guard.sub.joined.Store(false)
	return h.next.Cleanup(session)
}

type markingSession struct {
	sarama.ConsumerGroupSession
	topicMark string
}

func (s markingSession) MarkMessage(m *sarama.ConsumerMessage, _ string) {
	s.ConsumerGroupSession.MarkMessage(m, s.topicMark)
}
