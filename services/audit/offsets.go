package audit

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/millis"
)

// unreadEnds returns the end of each partition that has unread records.
func (t *topics) unreadEnds(ctx context.Context, p *progress) (unread map[partition]int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := t.connect(); err != nil {
		return nil, err
	}
	if err := t.noteReplaced(ctx, p); err != nil {
		return nil, err
	}
	admin := kadm.NewClient(t.client)

	ends, err := t.list(ctx, admin.ListEndOffsets)
	if err != nil {
		return nil, err
	}
	if err := t.assign(ctx, admin, p, ends); err != nil {
		return nil, err
	}
	if start := millis.Now(); start.Sub(t.groupsAt) >= t.groupsEvery {
		passed, err := t.passed(ctx, admin)
		if err != nil {
			return nil, err
		}
		p.Passed, t.groupsAt = passed, start
	}
	maps.DeleteFunc(ends, func(where partition, end int64) bool { return p.Next[t.byName[where.topic].stage][where.id] >= end })
	return ends, nil
}

func (t *topics) connect() (err error) {
	if t.client != nil {
		return nil
	}
	t.assigned, t.afterGap = map[partition]bool{}, map[partition]bool{}
	t.client, err = t.cluster.NewClient(
		kgo.KeepControlRecords(), // without them, the end of a partition is never reached
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxWait(time.Second),
		kgo.FetchMaxBytes(4<<20),
		kgo.RequestRetries(3),
	)
	return err
}

// noteReplaced starts over on a topic that was deleted and made again. Its offsets cannot show that, since
// the new topic may have grown past them.
func (t *topics) noteReplaced(ctx context.Context, p *progress) error {
	found, err := kafka.LookUpTopics(ctx, t.client, slices.Collect(maps.Keys(t.byName))...)
	if err != nil {
		return err
	}
	ids, replaced, now := map[stage]string{}, map[stage]millis.Time{}, millis.Now()
	maps.Copy(ids, p.TopicIDs)
	maps.Copy(replaced, p.Replaced)
	for name, topic := range found {
		if topic.Err != nil {
			continue // listing its offsets says what is wrong
		}
		s, id := t.byName[name].stage, hex.EncodeToString(topic.ID[:])
		if ids[s] != "" && ids[s] != id {
			delete(p.Next, s)
			replaced[s], p.BlindBefore[s], t.groupsAt = now, now, 0
			t.close()
		}
		ids[s] = id
	}
	p.TopicIDs, p.Replaced = ids, replaced
	return t.connect()
}

func (t *topics) list(ctx context.Context, lookUp func(context.Context, ...string) (kadm.ListedOffsets, error)) (map[partition]int64, error) {
	listed, err := lookUp(ctx, slices.Collect(maps.Keys(t.byName))...)
	if err != nil {
		return nil, fmt.Errorf("list offsets: %w", err)
	}
	found := map[partition]int64{}
	for name := range t.byName {
		if t.byName[name].leftover && errors.Is(listed[name][-1].Err, kerr.UnknownTopicOrPartition) {
			continue
		}
		if len(listed[name]) == 0 {
			return nil, fmt.Errorf("topic %s does not exist", name)
		}
		for id, o := range listed[name] {
			if o.Err != nil {
				return nil, fmt.Errorf("topic %s: %w", name, o.Err)
			}
			found[partition{name, id}] = o.Offset
		}
	}
	return found, nil
}

// assign starts consuming the partitions that are new to the client, and notes
// where records were deleted before they were read.
func (t *topics) assign(ctx context.Context, admin *kadm.Client, p *progress, ends map[partition]int64) error {
	if len(t.assigned) == len(ends) {
		return nil
	}
	starts, err := t.list(ctx, admin.ListStartOffsets)
	if err != nil {
		return err
	}
	added := map[string]map[int32]kgo.Offset{}
	for where, end := range ends {
		if t.assigned[where] {
			continue
		}
		s, start := t.byName[where.topic].stage, starts[where]
		next := p.Next[s][where.id]
		switch {
		case next > end, next < start && start >= end: // it was cut short, or emptied
			next, p.BlindBefore[s] = max(start, end), millis.Now()
			p.Next.set(s, where.id, next)
		case next < start:
			next, t.afterGap[where] = start, true
		}
		if added[where.topic] == nil {
			added[where.topic] = map[int32]kgo.Offset{}
		}
		added[where.topic][where.id], t.assigned[where] = kgo.NewOffset().At(next), true
	}
	t.client.AddConsumePartitions(added)
	return nil
}

// passed asks the brokers how far the pipeline's consumers have got. That tells
// an order in a backlog from one that was skipped or deleted.
func (t *topics) passed(ctx context.Context, admin *kadm.Client) (offsets, error) {
	passed := offsets{}
	var starts map[partition]int64
	for name, topic := range t.byName {
		if topic.group == "" {
			continue
		}
		committed, exists, err := committedBy(ctx, admin, topic.group)
		if err != nil {
			return nil, fmt.Errorf("read the offsets of group %s: %w", topic.group, err)
		}
		if !exists {
			continue
		}
		if starts == nil {
			if starts, err = t.list(ctx, admin.ListStartOffsets); err != nil {
				return nil, err
			}
		}
		for where, start := range starts {
			if where.topic == name {
				passed.set(topic.stage, where.id, max(start, committed[name][where.id].At))
			}
		}
	}
	return passed, nil
}

// committedBy counts a group as existing once it has an offset or a member.
func committedBy(ctx context.Context, admin *kadm.Client, group string) (committed kadm.OffsetResponses, exists bool, err error) {
	if committed, err = admin.FetchOffsets(ctx, group); err == nil {
		err = committed.Error()
	}
	if err == nil && len(committed) == 0 {
		described, err := admin.DescribeGroups(ctx, group)
		return nil, len(described[group].Members) > 0, err
	}
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, false, nil
	}
	return committed, true, err
}
