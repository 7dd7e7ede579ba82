package recovery

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/retrytopic"
)

// kafkaState is what Kafka says of a service.
type kafkaState struct {
	topics  map[string]string // the ids of those that exist, by full name
	missing []string
	count   int64 // the relay's; 0 if there is none
	owner   owner // zero if there is none, or it was not read
}

// diagnose reads the database and compares it with Kafka. The alarm is nil if they agree.
func (s Store) diagnose(ctx context.Context, client *kgo.Client) (state, kafkaState, *Alarm, error) {
	st, err := s.read(ctx)
	if err != nil {
		return st, kafkaState{}, nil, err
	}
	seen, alarm, err := s.compare(ctx, client, st, true)
	return st, seen, alarm, err
}

// compare can run in any process, beside a busy relay. It reads SQL, then Kafka, then SQL again. A count is confirmed
// in SQL only after Kafka has it, and reaches Kafka only after SQL has stamped it. So however the three reads
// fall, Kafka's count lies between the first read's Confirmed and the second read's Stamped.
func (s Store) compare(ctx context.Context, client *kgo.Client, before state, withOwner bool) (kafkaState, *Alarm, error) {
	seen, err := s.readKafka(ctx, client, withOwner)
	if err != nil {
		return seen, nil, err
	}
	alarm := func(cause Cause, format string, args ...any) *Alarm {
		return &Alarm{Service: s.Service, Cause: cause, Detail: fmt.Sprintf(format, args...)}
	}
	if other := seen.owner.Identity; other != "" && other != before.identity {
		return seen, alarm(OtherDatabase, "%s names database %.32q, and this is %q", s.ownersTopic(), other, before.identity), nil
	}
	for topic, id := range seen.topics {
		if known := before.topics[topic]; known != "" && known != id {
			return seen, alarm(KafkaLost, "topic %s has been deleted and made again", topic), nil
		}
	}
	for _, topic := range seen.missing {
		switch {
		case before.topics[topic] == "":
		case s.isLaterRetryTopic(topic):
			// An operator deletes it after shortening --retry-delays, perhaps before this process has the new list.
			// Its id is kept, so a topic that takes its place still raises the alarm.
			seen.topics[topic] = before.topics[topic]
		default:
			lost := alarm(KafkaLost, "topic %s is gone", topic)
			lost.passing = true
			return seen, lost, nil
		}
	}

	// A count of 0 proves nothing: Kafka forgets the offsets of a group that is idle, and an operator may delete it.
	if seen.count != 0 && seen.count < before.count.Confirmed {
		// Kafka confirms a commit a moment before it shows it. This read fails in between.
		if seen.count, err = s.Outbox.KafkaCount(kadm.RequireStable(ctx), kadm.NewClient(client), s.Relay); err != nil {
			return seen, nil, err
		}
		if seen.count != 0 && seen.count < before.count.Confirmed {
			lost := alarm(KafkaLost, "Kafka has batch %d of the %s service, and had confirmed batch %d", seen.count, s.Service, before.count.Confirmed)
			lost.passing = true
			return seen, lost, nil
		}
	}
	if reached := max(seen.count, seen.owner.Count); reached > before.count.Stamped {
		after, err := s.Outbox.Count(ctx)
		if err != nil {
			return seen, nil, err
		}
		if reached > after.Stamped {
			return seen, s.restored(reached, after.Stamped), nil
		}
	}
	return seen, nil, nil
}

func (s Store) isLaterRetryTopic(topic string) bool {
	return slices.IndexFunc(s.Chain.Retries, func(step retrytopic.Step) bool { return s.Relay.Kafka.Name(step.Topic) == topic }) > 0
}

func (s Store) restored(kafkaCount, stamped int64) *Alarm {
	return &Alarm{
		Service: s.Service, Cause: DatabaseRestored,
		Detail: fmt.Sprintf("Kafka has had batch %d of the %s service, and its database ends at batch %d", kafkaCount, s.Service, stamped),
	}
}

func (s Store) readKafka(ctx context.Context, client *kgo.Client, withOwner bool) (seen kafkaState, err error) {
	// Leftover retry topics are not among these, since an operator is meant to delete them.
	var names []string
	for _, topic := range kafka.PipelineTopics(len(s.Chain.Listed().Retries)) {
		names = append(names, s.Relay.Kafka.Name(topic.Name))
	}
	found, err := kafka.LookUpTopics(ctx, client, names...)
	if err != nil {
		return seen, err
	}
	seen.topics = map[string]string{}
	for _, name := range names {
		switch topic := found[name]; {
		case errors.Is(topic.Err, kerr.UnknownTopicOrPartition):
			seen.missing = append(seen.missing, name)
		case topic.Err != nil:
			return seen, fmt.Errorf("look up topic %s: %w", name, topic.Err)
		default:
			seen.topics[name] = hex.EncodeToString(topic.ID[:])
		}
	}
	if withOwner && seen.topics[s.ownersTopic()] != "" {
		if seen.owner, err = s.readOwner(ctx); err != nil {
			return seen, err
		}
	}
	seen.count, err = s.Outbox.KafkaCount(ctx, kadm.NewClient(client), s.Relay)
	return seen, err
}
