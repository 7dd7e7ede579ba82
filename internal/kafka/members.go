package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/retrytopic"
)

// Consumers says which processes consume a chain's orders.
type Consumers struct {
	// Outdated names one that is of an older release, or is "".
	Outdated string
	// Stopped is set if the payment group has had members, and has none now.
	Stopped bool
}

// DescribeConsumers asks the brokers for the members of the chain's groups.
func (c Config) DescribeConsumers(ctx context.Context, client *kgo.Client, chain retrytopic.Chain) (found Consumers, err error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaclient.NetworkTimeout)
	defer cancel()
	names := chain.WithPrefix(c.Prefix).Topics() // each topic but the first has a group of its own name
	names[0] = c.Name(PaymentGroup)
	groups, err := kadm.NewClient(client).DescribeGroups(ctx, names...)
	if err != nil {
		return found, fmt.Errorf("describe the consumer groups: %w", err)
	}
	for _, name := range names {
		group := groups[name]
		if group.Err != nil && !errors.Is(group.Err, kerr.GroupIDNotFound) {
			return found, fmt.Errorf("describe group %s: %w", name, group.Err)
		}
		for _, member := range group.Members {
			if kafkaclient.Outdated(member.ClientID) {
				found.Outdated = fmt.Sprintf("in group %s, on host %s", name, member.ClientHost)
			}
		}
	}
	found.Stopped = groups[names[0]].State == "Empty"
	return found, nil
}
