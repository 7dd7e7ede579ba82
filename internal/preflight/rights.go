package preflight

import (
	"context"
	"errors"
	"slices"
	"strings"

	"example.com/payonce/internal/kafka"
)

// Access is what some services use in Kafka. Its names are without the topic prefix.
type Access struct {
	Reads, Writes         []string // topics
	Groups, WatchedGroups []string // those that they commit to, and those that they only describe
	// A final * stands for an ending that differs from process to process.
	TransactionalIDs []string
}

// TopicRights checks the rights to topics, whether or not they exist yet.
func (k *Kafka) TopicRights(access Access) Check {
	return Check{Name: "topic-rights", Needs: []string{"kafka"}, Run: func(ctx context.Context) (string, error) {
		states, err := k.topics(ctx)
		if err != nil {
			return "", unknown("%w", err)
		}
		var noRead, noWrite, untold []string
		for _, name := range k.topicNames() {
			rights := states[name].Rights
			if !rights.Known() {
				untold = append(untold, k.cfg.Name(name))
				continue
			}
			if slices.Contains(access.Reads, name) && !rights.Allows(kafka.Read) {
				noRead = append(noRead, k.cfg.Name(name))
			}
			if slices.Contains(access.Writes, name) && !rights.Allows(kafka.Write) {
				noWrite = append(noWrite, k.cfg.Name(name))
			}
		}
		if len(untold) > 0 {
			err = unknown("the cluster does not tell the rights to %s: they must be Describe, Read and Write", strings.Join(untold, ", "))
		}
		return "this user may read and write the topics", worst(grant("Read on the topics", noRead), grant("Write on the topics", noWrite), err)
	}}
}

// CoordinatorRights checks the rights to groups and transactional ids, with requests that Kafka is sure to turn down.
// A service has no use for this: it joins and takes its ids as it starts, and fails /readyz if it may not.
func (k *Kafka) CoordinatorRights(access Access) []Check {
	return []Check{
		{Name: "group-rights", Needs: []string{"kafka"}, Run: func(ctx context.Context) (string, error) {
			return "this user may use the consumer groups", worst(
				k.probe(ctx, "Read on the groups", kafka.ReadGroup, access.Groups),
				k.probe(ctx, "Describe on the groups", kafka.DescribeGroup, slices.DeleteFunc(slices.Clone(access.WatchedGroups),
					func(group string) bool { return slices.Contains(access.Groups, group) }))) // Read includes Describe
		}},
		{Name: "transaction-rights", Needs: []string{"kafka"}, Run: func(ctx context.Context) (string, error) {
			return "this user may use the transactional ids", k.probe(ctx, "Write on the transactional ids", kafka.WriteTransaction, access.TransactionalIDs)
		}},
	}
}

func (k *Kafka) probe(ctx context.Context, right string, probe kafka.Probe, names []string) error {
	if len(names) == 0 {
		return nil
	}
	client, err := k.cfg.NewClient()
	if err != nil {
		return unknown("%w", err)
	}
	defer client.Close()
	var denied []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		// No rule that is written for the real ids would name this ending, so only a prefixed one can cover it.
		switch err := probe.Try(ctx, client, strings.Replace(k.cfg.Name(name), "*", "DOCTOR", 1)); {
		case errors.Is(err, kafka.ErrDenied):
			denied = append(denied, k.cfg.Name(name))
		case err != nil:
			return worst(grant(right, denied), unknown("Kafka does not tell whether this user has %s, such as %s: %w", right, k.cfg.Name(name), err))
		}
	}
	return grant(right, denied)
}

func grant(right string, names []string) error {
	if len(names) == 0 {
		return nil
	}
	return fault("grant this user %s %s", right, strings.Join(names, ", "))
}
