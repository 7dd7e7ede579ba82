package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/backoff"
)

// ErrNoTopic follows the name of a topic that is missing.
var ErrNoTopic = errors.New("does not exist: run `payonce setup` with the same --retry-delays and --topic-prefix")

// TopicState is what the cluster tells us of a topic.
type TopicState struct {
	// Err is kerr.UnknownTopicOrPartition for a missing topic, and kerr.TopicAuthorizationFailed
	// if we may not know whether it exists.
	Err error
	ID  [16]byte // differs once the topic has been deleted and made again
	// These two are of the partition that has the fewest.
	Replicas, InSync int
	Rights           Rights            // ours, even to a topic that is missing
	Settings         map[string]string // empty if the cluster does not show them to us
}

// DescribeTopics takes and returns names without the topic prefix.
func DescribeTopics(ctx context.Context, c Config, names ...string) (map[string]TopicState, error) {
	client, err := c.NewClient()
	if err != nil {
		return nil, err
	}
	defer client.Close()

	full := make([]string, len(names))
	for i, name := range names {
		full[i] = c.Name(name)
	}
	found, err := describeTopics(ctx, client, full...)
	if err != nil {
		return nil, err
	}
	states := map[string]TopicState{}
	for _, name := range names {
		states[name] = found[c.Name(name)]
	}
	return states, nil
}

// describeTopics takes and returns full names.
func describeTopics(ctx context.Context, client *kgo.Client, names ...string) (map[string]TopicState, error) {
	states, err := lookUpTopics(ctx, client, true, names)
	if err != nil {
		return nil, err
	}
	existing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return states[name].Err != nil })
	// Settings only inform, and reading them takes a right that the pipeline can do without.
	described, _ := kadm.NewClient(client).DescribeTopicConfigs(ctx, existing...)
	for name, state := range states {
		configs, _ := described.On(name, nil)
		state.Settings = settingsOf(configs)
		states[name] = state
	}
	return states, nil
}

func settingsOf(resource kadm.ResourceConfig) map[string]string {
	settings := map[string]string{}
	for _, setting := range resource.Configs {
		settings[setting.Key] = setting.MaybeValue()
	}
	return settings
}

// CheckTopics fails when one of the topics, named without the topic prefix, is missing.
func CheckTopics(ctx context.Context, c Config, names ...string) error {
	states, err := DescribeTopics(ctx, c, names...)
	for _, name := range names {
		if errors.Is(states[name].Err, kerr.UnknownTopicOrPartition) {
			return fmt.Errorf("topic %s %w", c.Name(name), ErrNoTopic)
		}
	}
	return err
}

// RetryTopicsFrom lists the retry topics from the nth up to the last that exists, named without the topic prefix.
func RetryTopicsFrom(ctx context.Context, c Config, n int) (existing []string, err error) {
	var names []string
	for ; n < MaxRetryTopics; n++ {
		names = append(names, RetryTopic(n))
	}
	if len(names) == 0 {
		return nil, nil
	}
	found, err := DescribeTopics(ctx, c, names...)
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		if found[name].Err == nil {
			existing = names[:i+1]
		}
	}
	return existing, nil
}

// awaitDeletion returns nil once the topic with this full name is gone. It rides out every outage.
func (c Config) awaitDeletion(ctx context.Context, topic string) error {
	client, err := c.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	// A broker that has just started may know no topics for a moment, so one look is no proof.
	for missed := 0; missed < 3; {
		if err := backoff.Sleep(ctx, time.Second); err != nil {
			return err
		}
		missed++
		if found, err := LookUpTopics(ctx, client, topic); err != nil || !errors.Is(found[topic].Err, kerr.UnknownTopicOrPartition) {
			missed = 0
		}
	}
	return nil
}

// LookUpTopics takes full names, and leaves Settings and Rights out. Unlike kadm, it answers for the other topics
// when one is hidden from us.
func LookUpTopics(ctx context.Context, client *kgo.Client, names ...string) (map[string]TopicState, error) {
	return lookUpTopics(ctx, client, false, names)
}

func lookUpTopics(ctx context.Context, client *kgo.Client, withRights bool, names []string) (map[string]TopicState, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.IncludeTopicAuthorizedOperations = withRights
	found := map[string]TopicState{}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		found[name] = TopicState{Err: kerr.UnknownTopicOrPartition, Rights: untoldRights}
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("list the Kafka topics: %w", err)
	}
	for _, topic := range resp.Topics {
		state := TopicState{ID: topic.TopicID, Rights: Rights(topic.AuthorizedOperations)}
		if topic.ErrorCode != kerr.LeaderNotAvailable.Code {
			state.Err = kerr.ErrorForCode(topic.ErrorCode)
		}
		if topic.ErrorCode == kerr.TopicAuthorizationFailed.Code {
			state.Rights = 0 // Read and Write each include Describe, so we have neither
		}
		for i, partition := range topic.Partitions {
			if i == 0 || len(partition.Replicas) < state.Replicas {
				state.Replicas = len(partition.Replicas)
			}
			if i == 0 || len(partition.ISR) < state.InSync {
				state.InSync = len(partition.ISR)
			}
		}
		if topic.Topic != nil {
			found[*topic.Topic] = state
		}
	}
	return found, nil
}
