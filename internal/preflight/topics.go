package preflight

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
)

// Topics checks the pipeline's topics, which somebody else may have made.
func (k *Kafka) Topics() []Check {
	return []Check{
		{Name: "topics", Needs: []string{"kafka"}, Run: k.checkTopicsExist},
		{Name: "topic-settings", Needs: []string{"kafka"}, Run: k.checkTopicSettings},
	}
}

func (k *Kafka) topicNames() (names []string) {
	for _, topic := range kafka.PipelineTopics(len(k.chain.Retries)) {
		names = append(names, topic.Name)
	}
	return names
}

func (k *Kafka) checkTopicsExist(ctx context.Context) (string, error) {
	states, err := k.topics(ctx)
	if err != nil {
		return "", err
	}
	refusals := findings{}
	for _, name := range k.topicNames() {
		switch err := states[name].Err; {
		case errors.Is(err, kerr.UnknownTopicOrPartition):
			refusals.add(kafka.ErrNoTopic.Error(), k.cfg.Name(name))
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			refusals.add("is hidden from this user: grant Describe, Read and Write on it", k.cfg.Name(name))
		case err != nil:
			refusals.add("cannot be used: "+err.Error(), k.cfg.Name(name))
		}
	}
	switch missing := refusals[kafka.ErrNoTopic.Error()]; {
	case len(refusals) == 0:
		return fmt.Sprintf("all %d exist", len(states)), nil
	case len(refusals) == 1 && len(missing) > 0:
		return "", fmt.Errorf("topic %s %w%s", missing[0], kafka.ErrNoTopic, likewise(missing))
	}
	return "", refusals.refusal()
}

func (k *Kafka) checkTopicSettings(ctx context.Context) (string, error) {
	states, err := k.topics(ctx)
	if err != nil {
		return "", unknown("%w", err)
	}
	delays := map[string]time.Duration{}
	for _, step := range k.chain.Retries {
		delays[step.Topic] = step.Delay
	}

	refusals, warnings, existing := findings{}, findings{}, 0
	for _, want := range kafka.PipelineTopics(len(k.chain.Retries)) {
		t, name := topic{want, states[want.Name], delays[want.Name]}, k.cfg.Name(want.Name)
		if t.Err != nil {
			continue
		}
		existing++
		if refusal := t.refusal(); refusal != "" {
			refusals.add(refusal, name)
		}
		for _, warning := range t.warnings() {
			warnings.add(warning, name)
		}
	}
	warned := warnings.list(func(topics []string, warning string) string { return strings.Join(topics, ", ") + ": " + warning })
	switch {
	case existing == 0:
		return "", skip("there is no topic to look at")
	case len(refusals) > 0:
		return "", refusals.refusal()
	case len(warnings) == 1 && warnings[unreadSettings] != nil:
		return "", remark{errors.New(warned), Unknown, slog.LevelWarn}
	case len(warnings) > 0:
		return "", warning("%s", warned)
	}
	return "retention, compaction, record size and leader election keep the records", nil
}

const unreadSettings = "the settings cannot be read, so nothing was checked; grant DescribeConfigs"

// findings lists topics by what is wrong with them. All are named at once, since each change may have to be asked of another team.
type findings map[string][]string

func (f findings) add(finding, topic string) { f[finding] = append(f[finding], topic) }

func (f findings) refusal() error {
	return errors.New(f.list(func(topics []string, refusal string) string {
		return "topic " + topics[0] + " " + refusal + likewise(topics)
	}))
}

// likewise names all the topics but the first.
func likewise(topics []string) string {
	if len(topics) == 1 {
		return ""
	}
	return " (likewise " + strings.Join(topics[1:], ", ") + ")"
}

func (f findings) list(sentence func(topics []string, finding string) string) string {
	var sentences []string
	for _, finding := range slices.Sorted(maps.Keys(f)) {
		sentences = append(sentences, sentence(f[finding], finding))
	}
	return strings.Join(sentences, ". ")
}

// topic is one as setup would make it, and as it is.
type topic struct {
	kafka.Topic
	kafka.TopicState
	delay time.Duration // of a retry topic
}

// refusal says why the pipeline cannot work with the topic, or is empty.
func (t topic) refusal() string {
	// A later result or report of a gap says all that an earlier one with its key did. On the other
	// topics it may be junk or a conflicting order, and would replace the real one.
	keysRepeat := t.Name != kafka.PaymentsTopic && t.Name != kafka.RecoveryTopic && !t.Compacted
	lag, _ := strconv.ParseInt(t.Settings["min.compaction.lag.ms"], 10, 64)
	switch {
	case t.compacted() && keysRepeat && lag < min(t.retentionMillis(), t.Retention.Milliseconds()):
		return "is compacted, so a later record can erase an unread order with the same key: set its cleanup.policy to delete"
	case t.delay > 0 && t.retentionMillis() <= t.delay.Milliseconds():
		return fmt.Sprintf("keeps records for %d ms, and they must wait there for %s: raise its retention.ms, or shorten --retry-delays",
			t.retentionMillis(), t.delay)
	case t.TakesCopies && t.limit("max.message.bytes") < kafka.MinBatchBytes:
		return fmt.Sprintf("takes at most %d bytes, and an order with its headers can need %d: raise its max.message.bytes to %d",
			t.limit("max.message.bytes"), kafka.MinBatchBytes, kafkaclient.MaxBatchBytes)
	}
	return ""
}

func (t topic) warnings() (warnings []string) {
	warn := func(applies bool, format string, args ...any) {
		if applies {
			warnings = append(warnings, fmt.Sprintf(format, args...))
		}
	}
	inSync, _ := strconv.Atoi(t.Settings["min.insync.replicas"])
	warn(len(t.Settings) == 0, unreadSettings)
	warn(t.compacted() && !t.Compacted, "compaction removes records that the audit reads; set cleanup.policy to delete")
	warn(t.Compacted && t.retentionMillis() < math.MaxInt64,
		"once its records expire, a second deployment is no longer refused; set cleanup.policy to compact")
	warn(t.retentionMillis() < t.Retention.Milliseconds(),
		"a consumer that stays away loses records early; raise retention.ms to %d", t.Retention.Milliseconds())
	warn(t.limit("retention.bytes") < math.MaxInt64, "a backlog can push unread records out; set retention.bytes to -1")
	warn(t.TakesCopies && t.limit("max.message.bytes") < kafkaclient.MaxBatchBytes,
		"a large record that fails skips its retries, or is cut down; raise max.message.bytes to %d", kafkaclient.MaxBatchBytes)
	warn(inSync > 1 && inSync >= t.Replicas, "writes stop whenever one broker is away; set min.insync.replicas below the number of replicas")
	warn(inSync == 1 && t.Replicas > 2, "a write may be on one broker only; set min.insync.replicas to 2")
	warn(t.Settings["unclean.leader.election.enable"] == "true", "a change of leader can lose records; turn unclean.leader.election.enable off")
	return warnings
}

func (t topic) compacted() bool { return strings.Contains(t.Settings["cleanup.policy"], "compact") }

func (t topic) retentionMillis() int64 {
	if t.compacted() && !strings.Contains(t.Settings["cleanup.policy"], "delete") {
		return math.MaxInt64
	}
	return t.limit("retention.ms")
}

// limit reads a setting for which -1 means no limit. One that we cannot see counts as none too.
func (t topic) limit(setting string) int64 {
	if n, err := strconv.ParseInt(t.Settings[setting], 10, 64); err == nil && n >= 0 {
		return n
	}
	return math.MaxInt64
}
