package rig

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/internal/testenv"
)

// Admin is an operator's Kafka client.
func (p *Pipeline) Admin() *kadm.Client { return p.admin }

// Group is the full name of the consumer group that reads a topic.
func (p *Pipeline) Group(topic string) string {
	switch topic {
	case Orders:
		return p.Kafka.Name("payment")
	case Payments:
		return p.Kafka.Name("order-status")
	case Events:
		return p.Kafka.Name("order-events")
	default:
		return p.Kafka.Name(topic)
	}
}

// Committed is the position of a topic's group, by partition.
func (p *Pipeline) Committed(topic string) map[int32]kadm.Offset {
	p.t.Helper()
	return testenv.Committed(p.t, p.client, p.Group(topic), p.Kafka.Name(topic))
}

// AwaitConsumed waits, topic by topic, until its group has committed every record that is there.
func (p *Pipeline) AwaitConsumed(topics ...string) {
	p.t.Helper()
	for _, topic := range topics {
		records := p.Read(topic)
		testenv.Eventually(p.t, "every record of "+topic+" to be committed", func() bool {
			committed := p.Committed(topic)
			return !slices.ContainsFunc(records, func(r Record) bool { return r.Offset >= committed[r.Partition].At })
		})
	}
}

// AwaitMembers waits until a topic's group has that many members, each with a partition.
func (p *Pipeline) AwaitMembers(topic string, n int) {
	p.t.Helper()
	testenv.Eventually(p.t, fmt.Sprint(n, " members in ", p.Group(topic)), func() bool {
		groups, err := p.admin.DescribeGroups(p.t.Context(), p.Group(topic))
		group := groups[p.Group(topic)]
		return err == nil && len(group.Members) == n && !slices.ContainsFunc(group.Members, func(m kadm.DescribedGroupMember) bool {
			assigned, ok := m.Assigned.AsConsumer()
			return !ok || len(assigned.Topics) == 0
		})
	})
}

// FlushResults returns once any result that the ledger holds now is on payments. The outbox
// sends the oldest first, so one more order pushes out a second result, if there is one.
func (p *Pipeline) FlushResults() {
	p.t.Helper()
	last := Foreign(check.Healthy)
	p.Write(0, last)
	p.AwaitResults(last)
}

// SetTopicConfig changes a topic's setting, and waits until the broker enforces it.
func (p *Pipeline) SetTopicConfig(topic, name, value string) {
	p.t.Helper()
	altered, err := p.admin.AlterTopicConfigs(p.t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, p.Kafka.Name(topic))
	require.NoError(p.t, err)
	require.NoError(p.t, altered[0].Err)
	testenv.AwaitConfigs(p.t, p.Kafka)
}

// TopicConfig is the value of a topic's setting.
func (p *Pipeline) TopicConfig(topic, name string) string {
	p.t.Helper()
	described, err := p.admin.DescribeTopicConfigs(p.t.Context(), p.Kafka.Name(topic))
	require.NoError(p.t, err)
	at := slices.IndexFunc(described[0].Configs, func(c kadm.Config) bool { return c.Key == name })
	require.GreaterOrEqual(p.t, at, 0, "%s has no %s", topic, name)
	return described[0].Configs[at].MaybeValue()
}
