package txkafka

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// partition is one spell of owning a partition, guarded by the flow's mutex.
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

func (f *flow) assign(id int32, member string, from *progress) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.replace(id, member, from)
	signal(f.room)
}

func (f *flow) replace(id int32, member string, from *progress) *partition {
	f.remove(id)
	p := &partition{
		id:              id,
		member:          member,
		progress:        from,
		fetchedTo:       from.next,
		committedOffset: from.next,
		lastOfKey:       map[string]*delivery{},
		timers:          map[*delivery]*time.Timer{},
	}
	p.ctx, p.cancel = context.WithCancel(f.ctx)
	f.partitions[id] = p
	return p
}

// drop forgets the partitions, with whatever of theirs is not committed.
func (f *flow) drop(ids []int32) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, id := range ids {
		f.remove(id)
	}
	f.advance()
}

func (f *flow) remove(id int32) {
	p := f.partitions[id]
	if p == nil {
		return
	}
	delete(f.partitions, id)
	p.dropped = true
	p.cancel()
	for _, timer := range p.timers {
		timer.Stop()
	}
	f.backlogged = slices.DeleteFunc(f.backlogged, func(other *partition) bool { return other == p })
	f.runnable = slices.DeleteFunc(f.runnable, func(d *delivery) bool { return d.partition == p })
	f.hold(p, -p.heldBytes)
	f.setPaused(p, false) // a pause would outlast the revocation
}

// close is called once the flow's context has ended.
func (f *flow) close() {
	f.mu.Lock()
	for id := range f.partitions {
		f.remove(id)
	}
	f.mu.Unlock()
	f.workers.Wait()
}

func (f *flow) receive(id int32, records []*kgo.Record) error {
	if len(records) == 0 {
		return nil
	}
	if err := f.checkFirstFetch(id, records[0].Offset); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()

	p := f.partitions[id]
	if p == nil || records[0].Offset < p.fetchedTo {
		return fmt.Errorf("fetched offset %d of partition %d out of turn", records[0].Offset, id)
	}
	if len(p.fetched) == 0 {
		f.backlogged = append(f.backlogged, p)
	}
	p.fetched = append(p.fetched, records...)
	p.fetchedTo = records[len(records)-1].Offset + 1
	f.advance()
	return nil
}

// awaitRoom waits until another fetch may be taken, or the flow has ended. So however many partitions
// there are, a consumer that is full holds one poll's records beyond MaxHeldBytes.
func (f *flow) awaitRoom() {
	for !f.mayFetch() {
		select {
		case <-f.room:
		case <-f.ctx.Done():
			return
		}
	}
}

// mayFetch also pauses the partitions that cannot admit what they have, if the others are to go on.
func (f *flow) mayFetch() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	may := len(f.backlogged) == 0 || f.heldBytes < f.cfg.MaxHeldBytes
	for _, p := range f.partitions {
		may = may || p.progress.restoring
	}
	if may {
		for _, p := range f.backlogged {
			f.setPaused(p, true)
		}
	}
	return may
}

// unread reports whether the partition is ours, and the group has yet to get past offset 0 of it.
func (f *flow) unread(id int32) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.partitions[id]
	return p != nil && p.fetchedTo == 0
}

// skipUnread gives a partition its first position, unless it has got one meanwhile.
func (f *flow) skipUnread(id int32, start int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p := f.partitions[id]; p != nil && p.fetchedTo == 0 {
		p.fetchedTo = start
		p.progress.skipTo(start)
		f.touch(p)
	}
}

// moveTo follows the broker when it no longer has the offset that we would
// fetch next. It returns that offset, and the one to fetch instead.
func (f *flow) moveTo(id int32, offset int64) (from, to int64) {
	f.mu.Lock()
	defer f.mu.Unlock()

	p := f.partitions[id]
	if p == nil {
		return offset, offset
	}
	from = p.fetchedTo
	if offset < from {
		// The log was cut short, and will give the same offsets to other records.
		// Start afresh from the last commit: a repeat is better than a loss.
		offset = min(offset, p.committedOffset)
		f.touch(f.replace(id, p.member, resume(offset, "")))
		return from, offset
	}
	// The log's start has passed us. What we had fetched can still be handled.
	p.fetchedTo = offset
	if len(p.fetched) == 0 {
		p.progress.skipTo(offset)
		f.touch(p)
		f.releaseRestored(p)
		f.advance()
	}
	return from, offset
}

func (f *flow) lag(starts, ends map[int32]kadm.ListedOffset) (lag int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, p := range f.partitions {
		lag += p.progress.lag(starts[id].Offset, ends[id].Offset)
	}
	return lag
}

func (f *flow) setPaused(p *partition, paused bool) {
	if p.paused == paused {
		return
	}
	p.paused = paused
	if which := map[string][]int32{f.topic: {p.id}}; paused {
		f.fetcher.PauseFetchPartitions(which)
	} else {
		f.fetcher.ResumeFetchPartitions(which)
	}
}
