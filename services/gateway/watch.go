package gateway

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// watchInterval is how often Kafka is asked where a topic ends, while instances wait for it.
const watchInterval = 25 * time.Millisecond

// topicWatch asks Kafka where a topic's partitions end, and shares the answer among all instances.
type topicWatch struct {
	asking sync.Mutex
	latest atomic.Pointer[snapshot]
}

type snapshot struct {
	asked, answered time.Time
	ranges          map[int32]offsetRange // without the partitions that have no leader
	err             error
}

// snapshot returns one that was answered after the given time.
func (s *Service) snapshot(t *topic, after time.Time) *snapshot {
	if latest := t.watch.latest.Load(); latest != nil && latest.answered.After(after) {
		return latest
	}
	t.watch.asking.Lock()
	defer t.watch.asking.Unlock()
	if latest := t.watch.latest.Load(); latest != nil && latest.answered.After(after) {
		return latest
	}
	fresh := &snapshot{asked: time.Now()}
	fresh.ranges, fresh.err = s.listRanges(t)
	fresh.answered = time.Now()
	t.watch.latest.Store(fresh)
	return fresh
}

// listRanges fails only if it learns of no partition, so that one broker's outage does not stop the
// partitions of the others.
func (s *Service) listRanges(t *topic) (map[int32]offsetRange, error) {
	ctx, cancel := context.WithTimeout(context.Background(), readPatience)
	defer cancel()
	var starts, stables, ends kadm.ListedOffsets
	var errs [3]error
	var asking sync.WaitGroup
	asking.Go(func() { starts, errs[0] = s.admin.ListStartOffsets(ctx, t.fullName) })
	asking.Go(func() { stables, errs[1] = s.admin.ListCommittedOffsets(ctx, t.fullName) })
	ends, errs[2] = s.admin.ListEndOffsets(ctx, t.fullName)
	asking.Wait()

	ranges := map[int32]offsetRange{}
	for number, end := range ends[t.fullName] {
		start, hasStart := starts.Lookup(t.fullName, number)
		stable, hasStable := stables.Lookup(t.fullName, number)
		if hasStart && hasStable && cmp.Or(start.Err, stable.Err, end.Err) == nil {
			ranges[number] = offsetRange{start.Offset, stable.Offset, end.Offset}
		}
	}
	if err := cmp.Or(cmp.Or(errs[:]...), starts.Error(), stables.Error(), ends.Error()); err != nil && len(ranges) == 0 {
		return nil, fmt.Errorf("list the offsets of topic %s: %w", t.name, err)
	}
	return ranges, nil
}

// behind reports whether Kafka has something for the consumer to read. It says no only if snapshots
// taken after the given time show nothing new.
func (s *Service) behind(c *consumer, after time.Time) (bool, error) {
	if behind, _ := s.behindAsOf(c, time.Now().Add(-readPatience)); behind {
		return true, nil
	}
	return s.behindAsOf(c, after)
}

func (s *Service) behindAsOf(c *consumer, after time.Time) (bool, error) {
	var failure error
	for p, cur := range c.cursors {
		if cur.blocked != nil {
			continue
		}
		seen := s.snapshot(p.topic, after)
		failure = cmp.Or(failure, seen.err)
		stored, known := seen.ranges[p.number]
		if !known {
			continue
		}
		// A cursor is past the end once its topic was cut short or made again. We repeat rather than skip.
		if cur.read > stored.end && cur.movedAt.Before(seen.asked) {
			cur.next = min(cur.next, stored.start)
			c.rewind()
		}
		if max(cur.read, stored.start) < stored.stable {
			return true, nil
		}
	}
	return false, failure
}
