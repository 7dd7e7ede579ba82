package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/kafkaclient"
)

// Kafka's own topics.
const (
	OffsetsTopic      = "__consumer_offsets"
	TransactionsTopic = "__transaction_state"
)

// ClusterState is what the cluster tells us of itself.
type ClusterState struct {
	kafkaclient.Version
	Brokers  int               // those that are running
	Settings map[string]string // of one broker; empty if the cluster does not show them to us
	Rights   Rights            // to the cluster
	Internal map[string]TopicState
}

// DescribeCluster leaves out what we have no right to see.
func DescribeCluster(ctx context.Context, c Config) (state ClusterState, err error) {
	client, err := c.NewClient()
	if err != nil {
		return state, err
	}
	defer client.Close()
	if state.Version, err = kafkaclient.AskVersion(ctx, client); err != nil {
		return state, err
	}
	admin := kadm.NewClient(client)
	brokers, err := admin.ListBrokers(ctx)
	if err != nil {
		return state, fmt.Errorf("list the Kafka brokers: %w", err)
	}
	if state.Brokers = len(brokers); state.Brokers == 0 {
		return state, errors.New("the Kafka cluster lists no broker")
	}
	if configs, _ := admin.DescribeBrokerConfigs(ctx, brokers[0].NodeID); len(configs) > 0 {
		state.Settings = settingsOf(configs[0])
	}
	req := kmsg.NewPtrDescribeClusterRequest()
	req.IncludeClusterAuthorizedOperations, state.Rights = true, untoldRights
	if resp, err := req.RequestWith(ctx, client); err == nil {
		state.Rights = Rights(resp.ClusterAuthorizedOperations)
	}
	state.Internal, err = describeTopics(ctx, client, OffsetsTopic, TransactionsTopic)
	return state, err
}
