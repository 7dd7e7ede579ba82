package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/payonce/internal/backoff"
)

// Offsets is a consumer group's progress.
type Offsets struct {
	Group string // the full name

	// The broker refuses the commit once this member has lost its place. With
	// no MemberID, the group must have no members.
	MemberID   string
	Generation int32

	Positions []Position
}

// Position is where a group resumes one partition.
type Position struct {
	Topic     string
	Partition int32
	Offset    int64
	Metadata  string
}

func (o Offsets) generation() int32 {
	if o.MemberID == "" {
		return -1
	}
	return o.Generation
}

func (o Offsets) byTopic() map[string][]Position {
	topics := map[string][]Position{}
	for _, p := range o.Positions {
		topics[p.Topic] = append(topics[p.Topic], p)
	}
	return topics
}

// addPositions makes the offsets part of the open transaction.
func (t *Transactor) addPositions(ctx context.Context, by producer, offsets Offsets) error {
	if len(offsets.Positions) == 0 {
		return nil
	}
	if !t.v2() {
		if err := retryWhileBusy(ctx, func() error { return addGroup(ctx, t.client, t.id, by, offsets.Group) }); err != nil {
			return fmt.Errorf("add group %s to the transaction: %w", offsets.Group, err)
		}
	}

	req := kmsg.NewPtrTxnOffsetCommitRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch = t.id, by.id, by.epoch
	req.Group, req.MemberID, req.Generation = offsets.Group, offsets.MemberID, offsets.generation()
	for name, positions := range offsets.byTopic() {
		topic := kmsg.TxnOffsetCommitRequestTopic{Topic: name}
		for _, p := range positions {
			topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{
				Partition: p.Partition, Offset: p.Offset, LeaderEpoch: -1, Metadata: &p.Metadata,
			})
		}
		req.Topics = append(req.Topics, topic)
	}
	err := retryWhileBusy(ctx, func() error {
		resp, err := req.RequestWith(ctx, t.client)
		if err != nil {
			return err
		}
		for _, topic := range resp.Topics {
			for _, p := range topic.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("add the offsets of group %s to the transaction: %w", offsets.Group, err)
	}
	return nil
}

func addGroup(ctx context.Context, client *kgo.Client, id string, by producer, group string) error {
	req := kmsg.NewPtrAddOffsetsToTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Group = id, by.id, by.epoch, group
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

// commitPositions commits offsets outside a transaction.
//
// The request goes to the coordinator exactly once. If the client resent it,
// the first copy could arrive after a later commit and rewind the group, and
// nothing but a new group generation would stop it.
func (t *Transactor) commitPositions(ctx context.Context, offsets Offsets) error {
	if len(offsets.Positions) == 0 {
		return nil
	}
	coordinator, err := t.coordinators.find(ctx, t.client, offsets.Group)
	if err != nil {
		return err
	}

	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.MemberID, req.Generation = offsets.Group, offsets.MemberID, offsets.generation()
	for name, positions := range offsets.byTopic() {
		topic := kmsg.OffsetCommitRequestTopic{Topic: name}
		for _, p := range positions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: p.Partition, Offset: p.Offset, Timestamp: -1, LeaderEpoch: -1, Metadata: &p.Metadata,
			})
		}
		req.Topics = append(req.Topics, topic)
	}
	resp, err := req.RequestWith(ctx, coordinator)
	if err != nil {
		t.coordinators.forget(offsets.Group)
		return fmt.Errorf("commit the offsets of group %s: %w", offsets.Group, err)
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				// Even if the broker did write it, later commits are ordered after it.
				t.coordinators.forget(offsets.Group)
				return fmt.Errorf("%w: offsets of group %s: %w", ErrAborted, offsets.Group, err)
			}
		}
	}
	return nil
}

// Committed returns a group's position, whose metadata is "" if it has none.
// It waits for any transaction that holds that position to end.
func (t *Transactor) Committed(ctx context.Context, group, topic string, partition int32) (Position, error) {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()

	position := Position{Topic: topic, Partition: partition}
	err := retryWhileBusy(ctx, func() error {
		req := kmsg.NewPtrOffsetFetchRequest()
		req.Group, req.RequireStable = group, true
		req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{partition}}}
		resp, err := req.RequestWith(ctx, t.client)
		if err != nil {
			return err
		}
		if resp.ErrorCode == kerr.GroupIDNotFound.Code {
			return nil
		}
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return err
		}
		if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
			return errors.New("the broker left the partition out of its answer")
		}
		p := resp.Topics[0].Partitions[0]
		if p.Metadata != nil {
			position.Offset, position.Metadata = p.Offset, *p.Metadata
		}
		return kerr.ErrorForCode(p.ErrorCode)
	})
	if err != nil {
		return Position{}, fmt.Errorf("read the position of group %s: %w", group, err)
	}
	return position, nil
}

// retryWhileBusy repeats a request while the broker answers "not yet".
func retryWhileBusy(ctx context.Context, request func() error) error {
	for wait := time.Millisecond; ; wait = min(2*wait, 250*time.Millisecond) {
		err := request()
		if !kerr.IsRetriable(err) && !errors.Is(err, kerr.ConcurrentTransactions) {
			return err
		}
		if backoff.Sleep(ctx, wait) != nil {
			return err
		}
	}
}
