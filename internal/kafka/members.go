package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/retrytopic"
)

// A Group is one of the consumer groups that handle orders.
type Group struct {
	Name string
	// OutdatedHost is the host of a member that is of an older release, or "".
	OutdatedHost string
	// Stopped is set if the group has had members, and has none now.
	Stopped bool
}

// DescribeGroups asks the brokers for the members of a chain's groups. The payment group comes first.
func (c Config) DescribeGroups(ctx context.Context, client *kgo.Client, chain retrytopic.Chain) ([]Group, error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaclient.NetworkTimeout)
	defer cancel()
	names := chain.WithPrefix(c.Prefix).Topics() // each topic but the first has a group of its own name
	names[0] = c.Name(PaymentGroup)
	described, err := kadm.NewClient(client).DescribeGroups(ctx, names...)
	if err != nil {
		return nil, fmt.Errorf("describe the consumer groups: %w", err)
	}
	groups := make([]Group, len(names))
	for i, name := range names {
		if err := described[name].Err; err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return nil, fmt.Errorf("describe group %s: %w", name, err)
		}
		groups[i] = Group{Name: name, Stopped: described[name].State == "Empty"}
		for _, member := range described[name].Members {
			if kafkaclient.Outdated(member.ClientID) {
				groups[i].OutdatedHost = cmp.Or(member.ClientHost, "unknown")
			}
		}
	}
	return groups, nil
}
