package kafkaclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// offsetsTopic is where Kafka keeps the positions of groups, transactions included.
const offsetsTopic = "__consumer_offsets"

// The isolation levels of a ListOffsets request.
const (
	highWatermark    int8 = 0
	lastStableOffset int8 = 1 // where the oldest open transaction starts
)

// The states of a transactional id at its coordinator. In any other, it is busy ending a transaction.
const (
	stateEmpty          = "Empty" // the id was taken over, which erases how its last transaction ended
	stateOngoing        = "Ongoing"
	stateCompleteCommit = "CompleteCommit"
	stateCompleteAbort  = "CompleteAbort"
)

type partition struct {
	topic string
	index int32
}

func (p partition) String() string { return fmt.Sprint(p.topic, "-", p.index) }

func byTopic(partitions iter.Seq[partition]) kadm.TopicsSet {
	var topics kadm.TopicsSet
	for p := range partitions {
		topics.Add(p.topic, p.index)
	}
	return topics
}

// inspector asks a cluster about its transactions, and mends them.
type inspector struct {
	client  *kgo.Client
	cluster Cluster
	log     *slog.Logger
	features
	coordinators *coordinators
}

// newInspector leaves it to the caller to connect, and to ask for the features.
func newInspector(c Cluster, log *slog.Logger) inspector {
	return inspector{cluster: c, log: log, coordinators: new(coordinators)}
}

// partitions lists those of the topics that exist and that we may know of. With no topic named, it
// takes every topic that has the prefix.
func (in inspector) partitions(ctx context.Context, topics ...string) ([]partition, error) {
	req := kmsg.NewPtrMetadataRequest()
	for _, name := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	resp, err := req.RequestWith(ctx, in.client)
	if err != nil {
		return nil, fmt.Errorf("list the topics: %w", err)
	}
	var all []partition
	for _, topic := range resp.Topics {
		name, err := *cmp.Or(topic.Topic, new("")), kerr.ErrorForCode(topic.ErrorCode)
		switch {
		case len(topics) == 0 && (topic.IsInternal || !strings.HasPrefix(name, in.cluster.Prefix)):
		case errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.InvalidTopicException) || Denied(err):
		case err != nil:
			return nil, fmt.Errorf("list the partitions of %s: %w", name, err)
		default:
			for _, p := range topic.Partitions {
				all = append(all, partition{name, p.Partition})
			}
		}
	}
	return all, nil
}

// offsets returns the answers that it got. If any is missing, the error says why.
func (in inspector) offsets(ctx context.Context, isolation int8, partitions iter.Seq[partition]) (map[partition]int64, error) {
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = isolation
	for name, indexes := range byTopic(partitions) {
		topic := kmsg.ListOffsetsRequestTopic{Topic: name}
		for index := range indexes {
			topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, Timestamp: -1})
		}
		req.Topics = append(req.Topics, topic)
	}
	offsets := map[partition]int64{}
	if len(req.Topics) == 0 {
		return offsets, nil
	}
	var failure error
	for _, shard := range in.client.RequestSharded(ctx, req) {
		if shard.Err != nil {
			failure = fmt.Errorf("list offsets: %w", shard.Err)
			continue
		}
		for _, topic := range shard.Resp.(*kmsg.ListOffsetsResponse).Topics {
			for _, answer := range topic.Partitions {
				p := partition{topic.Topic, answer.Partition}
				if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
					failure = fmt.Errorf("list the offsets of %s: %w", p, err)
				} else {
					offsets[p] = answer.Offset
				}
			}
		}
	}
	return offsets, failure
}

// unstable returns those of a group's positions that an open transaction holds.
func (in inspector) unstable(ctx context.Context, group string, positions []partition) (held []partition, err error) {
	if len(positions) == 0 {
		return nil, nil
	}
	// This follows every transaction, so it goes straight to the coordinator, and must follow that itself when it moves.
	err = retryWhileBusy(ctx, func() (err error) {
		if held, err = in.askUnstable(ctx, group, positions); err != nil {
			in.coordinators.forget(group)
		}
		if _, answered := errors.AsType[*kerr.Error](err); err != nil && !answered {
			return fmt.Errorf("%w: %w", kerr.CoordinatorNotAvailable, err)
		}
		return err
	})
	if errors.Is(err, kerr.GroupIDNotFound) || Denied(err) { // then we cannot have committed any
		return nil, nil
	}
	if err != nil {
		return positions, fmt.Errorf("read the positions of group %s: %w", group, err)
	}
	return held, nil
}

func (in inspector) askUnstable(ctx context.Context, group string, positions []partition) ([]partition, error) {
	coordinator, err := in.coordinators.find(ctx, in.client, group)
	if err != nil {
		return nil, err
	}
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group, req.RequireStable = group, true
	for _, topic := range byTopic(slices.Values(positions)).IntoList() {
		req.Topics = append(req.Topics, kmsg.OffsetFetchRequestTopic{Topic: topic.Topic, Partitions: topic.Partitions})
	}
	resp, err := req.RequestWith(ctx, coordinator)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return nil, err
	}
	var held []partition
	for _, topic := range resp.Topics {
		for _, answer := range topic.Partitions {
			switch err := kerr.ErrorForCode(answer.ErrorCode); {
			case errors.Is(err, kerr.UnstableOffsetCommit):
				held = append(held, partition{topic.Topic, answer.Partition})
			case kerr.IsRetriable(err) && !errors.Is(err, kerr.UnknownTopicOrPartition):
				return nil, err
			}
		}
	}
	return held, nil
}

// openTransaction is a producer's transaction that a partition has seen no marker for.
type openTransaction struct {
	partition
	producer
	firstOffset      int64
	coordinatorEpoch int32
}

// open returns the transactions that are open on the partitions. Asking takes the right to read
// a topic, so it also returns the partitions that it could not look into.
func (in inspector) open(ctx context.Context, partitions []partition) (open []openTransaction, hidden []partition, err error) {
	if !in.describable {
		return nil, partitions, nil
	}
	for name, indexes := range byTopic(slices.Values(partitions)) {
		described, err := kadm.NewClient(in.client).DescribeProducers(ctx, kadm.TopicsSet{name: indexes})
		if Denied(err) {
			for index := range indexes {
				hidden = append(hidden, partition{name, index})
			}
			continue
		}
		for _, p := range described.SortedPartitions() {
			err = cmp.Or(err, p.Err)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("describe the producers of %s: %w", name, err)
		}
		described.EachProducer(func(p kadm.DescribedProducer) {
			if p.CurrentTxnStartOffset >= 0 {
				open = append(open, openTransaction{
					partition{name, p.Partition}, producer{p.ProducerID, p.ProducerEpoch}, p.CurrentTxnStartOffset, p.CoordinatorEpoch,
				})
			}
		})
	}
	return open, hidden, nil
}

// coordinatorView is what a coordinator knows of a transactional id.
type coordinatorView struct {
	id string
	producer
	state     string // "" if the id is unknown, or the cluster will not say
	startedAt int64  // tells two transactions of one epoch apart
}

// idle reports whether the coordinator has no transaction open, and no markers left to write.
func (v coordinatorView) idle() bool {
	return v.state == stateEmpty || v.state == stateCompleteCommit || v.state == stateCompleteAbort
}

func (in inspector) describe(ctx context.Context, id string) (coordinatorView, error) {
	if !in.describable {
		return coordinatorView{}, nil
	}
	described, err := kadm.NewClient(in.client).DescribeTransactions(ctx, id)
	d := described[id]
	switch err = cmp.Or(err, d.Err); {
	case errors.Is(err, kerr.TransactionalIDNotFound) || Denied(err):
		return coordinatorView{}, nil
	case err != nil:
		return coordinatorView{}, fmt.Errorf("describe transactional id %s: %w", id, err)
	}
	return coordinatorView{id, producer{d.ProducerID, d.ProducerEpoch}, d.State, d.StartTimestamp}, nil
}

// Denied reports whether a request failed for want of a right.
func Denied(err error) bool {
	if shards, ok := errors.AsType[*kadm.ShardErrors](err); ok {
		return slices.ContainsFunc(shards.Errs, func(shard kadm.ShardError) bool { return Denied(shard.Err) })
	}
	return errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.GroupAuthorizationFailed) ||
		errors.Is(err, kerr.TransactionalIDAuthorizationFailed) || errors.Is(err, kerr.ClusterAuthorizationFailed)
}
