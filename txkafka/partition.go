package txkafka

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// partition is one spell of owning a partition, guarded by the scheduler's mutex.
// When a partition comes back it gets a new one.
type partition struct {
	id     int32
	member string // our id in the group when we got it

	ctx     context.Context // of its deliveries
	cancel  context.CancelFunc
	dropped bool

	fetched   []*kgo.Record
	fetchedTo int64
	paused    bool

	progress  *progress
	lastOfKey map[string]*delivery
	restored  []*delivery // wait until progress is no longer restoring
	timers    map[*delivery]*time.Timer
	outputs   []*kgo.Record // of finished records, in the order they finished
	heldBytes int

	committedOffset           int64
	version, committedVersion int // differ while there is something to commit
}

func (sc *scheduler) assign(id int32, member string, from *progress) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	sc.replace(id, member, from)
	signal(sc.room)
}

func (sc *scheduler) replace(id int32, member string, from *progress) *partition {
	sc.remove(id)
	p := &partition{
		id:              id,
		member:          member,
		progress:        from,
		fetchedTo:       from.next,
		committedOffset: from.next,
		lastOfKey:       map[string]*delivery{},
		timers:          map[*delivery]*time.Timer{},
	}
	p.ctx, p.cancel = context.WithCancel(sc.ctx)
	sc.partitions[id] = p
	return p
}

// drop forgets the partitions, with whatever of theirs is not committed.
func (sc *scheduler) drop(ids []int32) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	for _, id := range ids {
		sc.remove(id)
	}
	sc.advance()
}

func (sc *scheduler) remove(id int32) {
	p := sc.partitions[id]
	if p == nil {
		return
	}
	delete(sc.partitions, id)
	p.dropped = true
	p.cancel()
	for _, timer := range p.timers {
		timer.Stop()
	}
	sc.backlogged = slices.DeleteFunc(sc.backlogged, func(other *partition) bool { return other == p })
	sc.runnable = slices.DeleteFunc(sc.runnable, func(d *delivery) bool { return d.partition == p })
	sc.addHeldBytes(p, -p.heldBytes)
	sc.setPaused(p, false) // a pause would outlast the revocation
}

// close is called once the scheduler's context has ended.
func (sc *scheduler) close() {
	sc.mu.Lock()
	for id := range sc.partitions {
		sc.remove(id)
	}
	sc.mu.Unlock()
	sc.workers.Wait()
}

func (sc *scheduler) receive(id int32, records []*kgo.Record) error {
	if len(records) == 0 {
		return nil
	}
	if err := sc.checkFirstFetch(id, records[0].Offset); err != nil {
		return err
	}
	sc.mu.Lock()
	defer sc.mu.Unlock()

	p := sc.partitions[id]
	if p == nil || records[0].Offset < p.fetchedTo {
		return fmt.Errorf("fetched offset %d of partition %d out of turn", records[0].Offset, id)
	}
	if len(p.fetched) == 0 {
		sc.backlogged = append(sc.backlogged, p)
	}
	p.fetched = append(p.fetched, records...)
	p.fetchedTo = records[len(records)-1].Offset + 1
	sc.advance()
	return nil
}

// awaitRoom waits until another fetch may be taken, or the scheduler has ended. So however many partitions
// there are, a consumer that is full holds one poll's records beyond MaxHeldBytes.
func (sc *scheduler) awaitRoom() {
	for !sc.mayFetch() {
		select {
		case <-sc.room:
		case <-sc.ctx.Done():
			return
		}
	}
}

// mayFetch also pauses the partitions that cannot admit what they have, if the others are to go on.
func (sc *scheduler) mayFetch() bool {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	may := len(sc.backlogged) == 0 || sc.heldBytes < sc.cfg.MaxHeldBytes
	for _, p := range sc.partitions {
		may = may || p.progress.restoring
	}
	if may {
		for _, p := range sc.backlogged {
			sc.setPaused(p, true)
		}
	}
	return may
}

// unread reports whether the partition is ours, and the group has yet to get past offset 0 of it.
func (sc *scheduler) unread(id int32) bool {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	p := sc.partitions[id]
	return p != nil && p.fetchedTo == 0
}

// skipUnread gives a partition its first position, unless it has got one meanwhile.
func (sc *scheduler) skipUnread(id int32, start int64) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if p := sc.partitions[id]; p != nil && p.fetchedTo == 0 {
		p.fetchedTo = start
		p.progress.skipTo(start)
		sc.touch(p)
	}
}

// moveTo follows the broker when it no longer has the offset that we would
// fetch next. It returns that offset, and the one to fetch instead.
func (sc *scheduler) moveTo(id int32, offset int64) (from, to int64) {
	sc.mu.Lock()
	defer sc.mu.Unlock()

	p := sc.partitions[id]
	if p == nil {
		return offset, offset
	}
	from = p.fetchedTo
	if offset < from {
		// The log was cut short, and will give the same offsets to other records.
		// Start afresh from the last commit: a repeat is better than a loss.
		offset = min(offset, p.committedOffset)
		sc.touch(sc.replace(id, p.member, resume(offset, "")))
		return from, offset
	}
	// The log's start has passed us. What we had fetched can still be handled.
	p.fetchedTo = offset
	if len(p.fetched) == 0 {
		p.progress.skipTo(offset)
		sc.touch(p)
		sc.releaseRestored(p)
		sc.advance()
	}
	return from, offset
}

func (sc *scheduler) lag(starts, ends map[int32]kadm.ListedOffset) (lag int64) {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	for id, p := range sc.partitions {
		lag += p.progress.lag(starts[id].Offset, ends[id].Offset)
	}
	return lag
}

func (sc *scheduler) setPaused(p *partition, paused bool) {
	if p.paused == paused {
		return
	}
	p.paused = paused
	if which := map[string][]int32{sc.topic: {p.id}}; paused {
		sc.fetcher.PauseFetchPartitions(which)
	} else {
		sc.fetcher.ResumeFetchPartitions(which)
	}
}
