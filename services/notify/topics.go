package notify

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/retrytopic"
)

// source is a topic whose records become webhooks. Its names are without the topic prefix.
// Each retry topic is read by a group of its own name.
type source struct{ topic, group, retryPrefix string }

// Events have retry topics of their own. During an upgrade or after a rollback, a release that knows only
// results reads the results' retry topics, and would make an undecodable dead letter of any event there.
var (
	results       = source{topic: kafka.PaymentsTopic, group: "notify", retryPrefix: "webhook-retry-"}
	paymentEvents = source{topic: kafka.EventsTopic, group: "notify-events", retryPrefix: "webhook-event-retry-"}
)

func (s source) retryTopic(n int) string { return s.retryPrefix + strconv.Itoa(n) }

// Both sources share the dead-letter topic.
const (
	deadLetterTopic     = "webhook-dlq"
	deadLetterRetention = 365 * 24 * time.Hour
)

// prepareChain creates the topics that are missing, and returns the chain with full names.
// It is not a step of `payonce setup`, so that a deployment without webhooks needs none of these topics.
func (s source) prepareChain(ctx context.Context, cluster kafka.Config, layout kafka.Layout, delays []time.Duration) (retrytopic.Chain, error) {
	chain := retrytopic.Chain{Source: s.topic, DeadLetters: deadLetterTopic}
	topics := []kafka.Topic{{Name: deadLetterTopic, Retention: deadLetterRetention, TakesCopies: true}}
	for n, delay := range delays {
		chain.Retries = append(chain.Retries, retrytopic.Step{Topic: s.retryTopic(n), Delay: delay})
		topics = append(topics, kafka.Topic{Name: s.retryTopic(n), Retention: kafka.EventRetention, TakesCopies: true})
	}
	if err := kafka.CheckTopics(ctx, cluster, chain.Source); err != nil {
		return chain, err
	}
	if err := kafka.EnsureTopics(ctx, cluster, layout, topics...); err != nil {
		return chain, err
	}

	possible := make([]string, kafka.MaxRetryTopics)
	for n := range possible {
		possible[n] = s.retryTopic(n)
	}
	states, err := kafka.DescribeTopics(ctx, cluster, possible...)
	if err != nil {
		return chain, err
	}
	// Webhooks may still wait in the topics of a longer list of delays.
	for _, topic := range possible[len(delays):] {
		if states[topic].Err == nil {
			chain = chain.WithLeftovers([]string{topic})
		}
	}
	for _, step := range chain.Retries {
		settings := states[step.Topic].Settings
		kept, err := strconv.ParseInt(settings["retention.ms"], 10, 64)
		if err == nil && kept >= 0 && kept <= step.Delay.Milliseconds() && strings.Contains(settings["cleanup.policy"], "delete") {
			return chain, fmt.Errorf("topic %s keeps records for %d ms, and they must wait there for %s: raise its retention.ms, or shorten --webhook-retry-delays",
				cluster.Name(step.Topic), kept, step.Delay)
		}
	}
	return chain.WithPrefix(cluster.Prefix), nil
}
