package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/payonce/internal/kafka"
)

// safeReplicas is the fewest with which every write has two copies, and yet one broker may be away.
const safeReplicas = 3

// Replicas checks that the pipeline's topics survive the loss of a broker.
func (k *Kafka) Replicas() Check {
	return Check{Name: "topic-replicas", Needs: []string{"kafka"}, Run: func(ctx context.Context) (string, error) {
		cluster, err := k.cluster(ctx)
		states, topicsErr := k.topics(ctx)
		if err = cmp.Or(err, topicsErr); err != nil {
			return "", unknown("%w", err)
		}
		existing := map[string]kafka.TopicState{}
		for name, state := range states {
			if state.Err == nil {
				existing[k.cfg.Name(name)] = state
			}
		}
		return checkReplicas(cluster.Brokers, existing)
	}}
}

func checkReplicas(brokers int, topics map[string]kafka.TopicState) (string, error) {
	var stopped, few, doubtful []string
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		if takesNoWrites(topics[name]) {
			stopped = append(stopped, name)
		}
		if topics[name].Replicas < min(brokers, safeReplicas) {
			few = append(few, name)
		}
		if len(topics[name].Settings) == 0 && topics[name].InSync < topics[name].Replicas {
			doubtful = append(doubtful, name)
		}
	}
	switch {
	case len(stopped) > 0:
		return "", fault("%s: a partition has fewer replicas in sync than min.insync.replicas, so writes wait: "+
			"start the brokers that are away, or lower that setting", strings.Join(stopped, ", "))
	case len(few) > 0:
		return "", warning("%s: a partition has fewer than %d replicas, so the loss of a broker can lose records: add replicas with kafka-reassign-partitions.sh",
			strings.Join(few, ", "), min(brokers, safeReplicas))
	case len(doubtful) > 0:
		return "", unknown("%s: a partition has replicas that are out of sync, and min.insync.replicas cannot be read: grant DescribeConfigs", strings.Join(doubtful, ", "))
	case brokers < safeReplicas:
		return "", advice("it takes %d brokers to lose one safely, and the cluster has %d running: add brokers, "+
			"or expect to run `payonce recover` after the loss of a disk", safeReplicas, brokers)
	case len(topics) == 0:
		return "", skip("there is no topic to look at")
	}
	return fmt.Sprintf("every partition has at least %d replicas, and enough of them in sync", safeReplicas), nil
}

// takesNoWrites follows Kafka 4, which never asks for more replicas in sync than a partition has.
func takesNoWrites(t kafka.TopicState) bool { return t.InSync < min(minInSync(t), t.Replicas) }

// minInSync is 1 for a topic whose settings we cannot see.
func minInSync(t kafka.TopicState) int {
	n, _ := strconv.Atoi(t.Settings["min.insync.replicas"])
	return max(n, 1)
}

// checkInternalTopics looks at where Kafka keeps the groups' positions and the transactions' outcomes.
// A commit is only as safe as they are.
func checkInternalTopics(c kafka.ClusterState) (string, error) {
	offsets, offsetsErr := checkInternalTopic(c, kafka.OffsetsTopic, "offsets.topic.replication.factor")
	transactions, transactionsErr := checkInternalTopic(c, kafka.TransactionsTopic, "transaction.state.log.replication.factor")
	return offsets + "; " + transactions, worst(offsetsErr, transactionsErr)
}

func checkInternalTopic(c kafka.ClusterState, name, setting string) (string, error) {
	topic, wanted := c.Internal[name], min(c.Brokers, safeReplicas)
	planned, notShown := strconv.Atoi(c.Settings[setting])
	missing := errors.Is(topic.Err, kerr.UnknownTopicOrPartition) // Kafka makes it for the first client that needs it
	switch {
	case missing && notShown != nil:
		return "", unknown("%s does not exist yet, and the brokers do not show %s: it should be %d", name, setting, wanted)
	case missing && planned > c.Brokers:
		return "", fault("Kafka cannot make %s, so no service can work: %s is %d, so lower it to %d or start more brokers", name, setting, planned, c.Brokers)
	case missing && planned < wanted:
		return "", warning("%s will get too few replicas to survive the loss of a broker: raise %s from %d to %d", name, setting, planned, wanted)
	case missing:
		return fmt.Sprintf("%s will get a replication factor of %d", name, planned), nil
	case topic.Err != nil:
		return "", unknown("%s is hidden from this user: grant Describe and DescribeConfigs on it, or ask whether it has %d replicas", name, safeReplicas)
	case takesNoWrites(topic):
		return "", fault("%s has fewer replicas in sync than its min.insync.replicas, so commits wait: start the brokers that are away, or lower that setting", name)
	case topic.Replicas < wanted:
		return "", warning("%s has a replication factor of %d, so the loss of a broker can undo commits: raise it to %d with kafka-reassign-partitions.sh",
			name, topic.Replicas, wanted)
	case topic.Replicas >= safeReplicas && len(topic.Settings) == 0:
		return "", unknown("%s has %d replicas, but its min.insync.replicas cannot be read: grant DescribeConfigs on it", name, topic.Replicas)
	case topic.Replicas >= safeReplicas && minInSync(topic) == 1:
		return "", warning("a commit to %s may be on one broker only: set its min.insync.replicas to 2", name)
	}
	return fmt.Sprintf("%s has a replication factor of %d", name, topic.Replicas), nil
}

// worst joins remarks into one, which has the status of the gravest. It is nil if all are.
func worst(errs ...error) error {
	var joined error
	for _, status := range []Status{Unknown, Warned, Failed} {
		for _, err := range errs {
			if r, ok := errors.AsType[remark](err); ok && r.status == status {
				joined = remark{errors.Join(errs...), r.status, r.level}
			}
		}
	}
	return joined
}
