package rig

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/kafka"
)

// shareSettings are a share group's own. The broker keeps them, and not the client.
var shareSettings = map[string]string{
	// The default, latest, would lose the orders that come before the group's first fetch.
	"share.auto.offset.reset": "earliest",
	// The default would deliver the orders of a relay's aborted transaction.
	"share.isolation.level": "read_committed",
	// Twice the default, and the most that a stock broker allows. With 12 partitions, no concurrency of a sweep reaches it.
	"share.partition.max.record.locks": "4000",
}

// ConfigureShareGroup must come before the group's first member.
func (t *Trial) ConfigureShareGroup(ctx context.Context, group string) error {
	resource := kmsg.NewIncrementalAlterConfigsRequestResource()
	resource.ResourceType, resource.ResourceName = kmsg.ConfigResourceTypeGroupConfig, t.Kafka.Name(group)
	for name, value := range shareSettings {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = append(request.Resources, resource)
	response, err := request.RequestWith(ctx, t.client)
	if err != nil {
		return err
	}
	for _, answer := range response.Resources {
		if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
			return fmt.Errorf("configure share group %s: %w", group, err)
		}
	}
	return nil
}

// AwaitShareGroup waits until the group has so many members, each with an equal part of the orders topic.
func (t *Trial) AwaitShareGroup(ctx context.Context, group string, members, partitions int) error {
	group = t.Kafka.Name(group)
	unequal := func(member kadm.ShareGroupMember) bool {
		return len(member.Assignment[t.Kafka.Name(kafka.OrdersTopic)]) != partitions/members
	}
	return Await(ctx, fmt.Sprintf("%d members in share group %s", members, group), startPatience, func() (bool, error) {
		described, _ := kadm.NewClient(t.client).DescribeShareGroups(ctx, group) // it fails until the group exists
		found := described[group].Members
		return len(found) == members && !slices.ContainsFunc(found, unequal), t.Alive()
	})
}
