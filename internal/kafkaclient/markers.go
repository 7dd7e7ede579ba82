package kafkaclient

// A transaction ends in two steps. Its coordinator stores the outcome and answers the client. Then
// it writes a marker to each partition of the transaction, and to __consumer_offsets for its
// positions. Kafka 4.3 and 4.4 skip the marker of a partition that has no leader at that moment,
// and call the transaction complete (KAFKA-20734). The client is told nothing.
//
// The transaction then hangs: it stays open on that partition, and holds up every reader. Worse,
// the producer's next marker there ends it too, so an abort drops records that were committed, and
// a commit shows records that were aborted. One rule prevents both:
//
//	A transactional id is not used again until all markers of its last transaction have been seen.
//
// Whatever hangs is therefore the id's last transaction, whose outcome the coordinator still
// knows. This file has the waiting, and repair.go gives a hanging transaction that outcome.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
)

// awaitedMarkers are the places where a producer's transaction may still be open.
type awaitedMarkers struct {
	id         string // transactional
	producerID int64
	// ends has an offset for each partition, which all records of the transaction lie before.
	ends      map[partition]int64
	group     string
	positions []partition
	endAsked  time.Time // just before EndTxn was sent
}

func newAwaitedMarkers(id string, by producer, offsets Offsets) *awaitedMarkers {
	m := &awaitedMarkers{id: id, producerID: by.id, ends: map[partition]int64{}, group: offsets.Group}
	for _, p := range offsets.Positions {
		m.positions = append(m.positions, partition{p.Topic, p.Partition})
	}
	return m
}

// addWritten adds records that Kafka has acknowledged.
func (m *awaitedMarkers) addWritten(records []*kgo.Record) {
	for _, r := range records {
		p := partition{r.Topic, r.Partition}
		m.ends[p] = max(m.ends[p], r.Offset+1)
	}
}

func (m *awaitedMarkers) none() bool { return len(m.ends) == 0 && len(m.positions) == 0 }

func (m *awaitedMarkers) String() string {
	places := fmt.Sprint(slices.Collect(maps.Keys(m.ends)))
	if len(m.positions) > 0 {
		places += " and the positions of group " + m.group
	}
	return places
}

// await returns once every marker has been seen. That is normally at the first look, which costs
// one round trip and needs no right beyond those to write the transaction.
func (in inspector) await(ctx context.Context, m *awaitedMarkers) error {
	if !in.describable {
		return nil // nothing can be repaired here, and we could not tell our transaction from another's
	}
	for wait := time.Millisecond; ; wait = min(2*wait, 250*time.Millisecond) {
		err := in.crossOffStable(ctx, m)
		if len(m.ends) > 0 {
			err = cmp.Or(in.crossOffClosed(ctx, m), err)
		}
		if m.none() {
			return nil
		}
		if backoff.Sleep(ctx, wait) != nil {
			return fmt.Errorf("the last transaction of %s is still open on %s: %w", m.id, m, cmp.Or(err, ctx.Err()))
		}
	}
}

// crossOffStable drops the places that readers can get past, since no transaction is open there.
func (in inspector) crossOffStable(ctx context.Context, m *awaitedMarkers) error {
	var positionsErr error
	var asking sync.WaitGroup
	asking.Go(func() { m.positions, positionsErr = in.unstable(ctx, m.group, m.positions) })
	stable, err := in.offsets(ctx, lastStableOffset, maps.Keys(m.ends))
	asking.Wait()
	for p, offset := range stable {
		if offset >= m.ends[p] {
			delete(m.ends, p)
		}
	}
	return cmp.Or(err, positionsErr)
}

// crossOffClosed drops the partitions where it is only another producer that holds readers up, and
// those that were deleted.
func (in inspector) crossOffClosed(ctx context.Context, m *awaitedMarkers) error {
	// While the coordinator is writing markers, a leader may show one that is not replicated yet.
	view, err := in.describe(ctx, m.id)
	if err != nil || view.state != "" && view.state != stateOngoing && !view.idle() {
		return err
	}
	open, hidden, err := in.open(ctx, slices.Collect(maps.Keys(m.ends)))
	if err != nil {
		existing, listErr := in.partitions(ctx, byTopic(maps.Keys(m.ends)).Topics()...)
		if listErr == nil {
			maps.DeleteFunc(m.ends, func(p partition, _ int64) bool { return !slices.Contains(existing, p) })
		}
		return err
	}
	maps.DeleteFunc(m.ends, func(p partition, _ int64) bool {
		ours := func(o openTransaction) bool { return o.partition == p && o.id == m.producerID }
		return !slices.ContainsFunc(open, ours) && !slices.Contains(hidden, p)
	})
	return nil
}
