package gateway

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/payonce/internal/backoff"
)

// startMetadata marks an offset that the gateway stored as a group's starting
// point, and that no caller has committed.
const startMetadata = "payonce-start"

// joinGroup subscribes, and returns once the group has an offset for every
// partition. If "latest" were looked up only at the first fetch, or again by
// each new instance, the records written in between would never be sent.
func (s *Service) joinGroup(ctx context.Context, c *consumer, topics []*topic) error {
	var all []partition
	for _, t := range topics {
		infos, err := s.partitions(ctx, t)
		if err != nil {
			return err
		}
		for _, info := range infos {
			all = append(all, partition{t, info.Partition})
		}
	}
	// An empty group takes the offsets at once. One with members takes them only
	// from a member, so then they have to wait for the rebalance.
	stored := s.storeStarts(ctx, c, all)
	if stored != nil && !needsMembership(stored) {
		return stored
	}
	var err error
	if c.member, err = join(s.kafka, c.group, topics); err != nil {
		return err
	}
	for tries := 1; needsMembership(stored); tries++ {
		if stored = backoff.Sleep(ctx, backoff.Delay(tries)); stored == nil {
			stored = s.storeStarts(ctx, c, all)
		}
	}
	if stored != nil {
		c.leave()
	}
	return stored
}

// takePartitions assigns partitions, and fixes where each of them starts.
func (s *Service) takePartitions(ctx context.Context, c *consumer, partitions []partition) error {
	c.assigned = map[partition]grant{}
	for _, p := range partitions {
		c.assigned[p] = 0
	}
	// Kafka refuses offsets from outside a group that has members. The starts are then kept only in the
	// cursors of this instance.
	if err := s.storeStarts(ctx, c, partitions); err != nil && !needsMembership(err) {
		return err
	}
	return s.follow(ctx, c)
}

// storeStarts gives the group an offset for each of the partitions that has none.
func (s *Service) storeStarts(ctx context.Context, c *consumer, partitions []partition) error {
	// The ends are read before the offsets. If another instance stores its starts
	// in between and ours replace them, ours are not past anything it was promised.
	limits, ranges := s.bounds(ctx), map[partition]offsetRange{}
	for _, p := range partitions {
		var err error
		if ranges[p], err = limits(p); err != nil {
			return err
		}
	}
	committed, err := s.committed(ctx, c)
	if err != nil {
		return err
	}
	known := map[*topic]bool{}
	for p := range ranges {
		if at, ok := committed.Lookup(p.topic.fullName, p.number); ok && at.At >= 0 {
			known[p.topic] = true
			delete(ranges, p)
		}
	}
	starts := map[partition]position{}
	for p, stored := range ranges {
		at := p.at(stored.stable)
		// A partition that is new to a subscribed topic was added after the group began.
		if c.fromStart || known[p.topic] && c.assigned == nil {
			at = p.at(stored.start)
		}
		at.Metadata = new(startMetadata)
		starts[p] = *at
	}
	return s.commit(ctx, c, starts)
}

func needsMembership(err error) bool {
	return errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.RebalanceInProgress)
}
