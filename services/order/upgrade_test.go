package order

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
)

// join adds a member to a group. It has joined when join returns.
func (p *parts) join(group, clientID string) (leave func()) {
	p.t.Helper()
	group = p.deps.Kafka.Name(group)
	member := testenv.Client(p.t, p.deps.Kafka,
		kgo.ClientID(clientID), kgo.ConsumerGroup(group), kgo.ConsumeTopics(p.deps.Kafka.Name(kafka.OrdersTopic)))
	testenv.Eventually(p.t, "a member of "+group, func() bool {
		_, generation := member.GroupMetadata()
		return generation > 0
	})
	// A group that has no position is forgotten when its last member leaves.
	member.CommitOffsetsSync(p.t.Context(), map[string]map[int32]kgo.EpochOffset{p.deps.Kafka.Name(kafka.OrdersTopic): {0: {Epoch: -1}}}, nil)
	return func() {
		member.LeaveGroup()
		testenv.Eventually(p.t, group+" to be empty", func() bool {
			groups, err := kadm.NewClient(member).DescribeGroups(p.t.Context(), group)
			return err == nil && len(groups[group].Members) == 0
		})
	}
}

func TestOrdersWithNewFieldsWaitUntilEveryConsumerIsNew(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.createTopics()
	released, _, _ := strings.Cut(kafkaclient.ClientID, "-v")
	stopPayment, stopRetry := p.join(kafka.PaymentGroup, released), p.join(kafka.RetryTopic(0), released)
	in := p.instance()
	in.run()

	var waiting []string
	for _, field := range []string{`"provider_customer":"cus_1"`, `"reference":"INV-1"`, `"metadata":{"a":"b"}`} {
		waiting = append(waiting, in.place(field, withFields(field)).ID)
	}
	waiting = append(waiting, in.place("large", with("1999", "150000000")).ID)
	plain := in.place("plain", sample)
	published := func() (ids []string) {
		for _, record := range p.published() {
			ids = append(ids, string(record.Key))
		}
		return ids
	}
	testenv.Eventually(t, "the plain order to pass", func() bool { return len(published()) > 0 })
	in.awaitMetric("payonce_orders_waiting_for_upgrade 4")
	require.Contains(t, in.fetch("/v1/orders").Body.String(), `"waiting_for_upgrade":true`)
	pending, _, err := pendingOrders{db: p.deps.DB}.Pending(t.Context(), "", plain.ID)
	require.NoError(t, err)
	require.Len(t, pending, 1, "a gap sends none of those that wait")

	client := testenv.Client(t, p.deps.Kafka)
	requireClosed := func(cause string) {
		require.ErrorContains(t, in.gate.check(t.Context(), client), cause)
		require.False(t, in.gate.open.Load())
	}
	stopPayment()
	requireClosed(kafka.RetryTopic(0) + " has a process of an older release")
	stopRetry()
	requireClosed(kafka.PaymentGroup + " has no process")
	p.join(kafka.PaymentGroup, kafkaclient.ClientID)
	requireClosed(kafka.RetryTopic(0) + " has no process")
	require.Equal(t, []string{plain.ID}, published())

	p.join(kafka.RetryTopic(0), kafkaclient.ClientID)
	testenv.Eventually(t, "the others to follow", func() bool { return len(published()) == 5 })
	require.Equal(t, append([]string{plain.ID}, waiting...), published())
	in.awaitMetric("payonce_orders_waiting_for_upgrade 0")
}
