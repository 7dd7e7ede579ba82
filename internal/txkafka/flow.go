package txkafka

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
)

// recordOverhead is roughly what we keep in memory beside the bytes of a record with up to usualHeaders.
const (
	recordOverhead = 512
	usualHeaders   = 16
)

// flow moves records through these states, and keeps each one bounded:
//
//	fetched   in its partition's queue; fetching pauses until the queue is empty
//	admitted  known to progress; waits for its key's turn and for its due time
//	runnable  waits for one of MaxInFlight places
//	running   delivered, until it is acked
//	finished  its outputs wait for the next commit
//
// From admitted to committed a record counts against MaxHeldBytes.
type flow struct {
	*subscription
	ctx      context.Context
	fetcher  *kgo.Client
	stopping <-chan struct{}

	changed chan struct{} // something is to be committed
	staged  chan struct{} // and it has outputs
	idle    chan struct{} // nothing is running
	room    chan struct{} // the answer of mayFetch may have changed
	workers sync.WaitGroup

	// startMu is held from finding a gap until the position has moved past it.
	startMu sync.Mutex

	mu         sync.Mutex
	partitions map[int32]*partition
	backlogged []*partition // those with fetched records, in turn
	runnable   []*delivery
	running    int
	heldBytes  int
}

func newFlow(ctx context.Context, sub *subscription, fetcher *kgo.Client, stopping <-chan struct{}) *flow {
	return &flow{
		subscription: sub,
		ctx:          ctx,
		fetcher:      fetcher,
		stopping:     stopping,
		changed:      make(chan struct{}, 1),
		staged:       make(chan struct{}, 1),
		idle:         make(chan struct{}, 1),
		room:         make(chan struct{}, 1),
		partitions:   map[int32]*partition{},
	}
}

// advance moves every record as far as the bounds allow. Like all that follow
// in this file without a lock of their own, it is called with mu held.
func (f *flow) advance() {
	if f.stopped() {
		return
	}
	f.admit()
	if len(f.backlogged) == 0 || f.heldBytes < f.cfg.MaxHeldBytes {
		signal(f.room)
	}
	for f.running < f.cfg.MaxInFlight && len(f.runnable) > 0 {
		d := shift(&f.runnable)
		f.running++
		f.workers.Go(func() { f.deliver(d) })
	}
}

// admit takes one record from each partition in turn, so that none starves.
func (f *flow) admit() {
	for blocked := 0; blocked < len(f.backlogged); {
		p := shift(&f.backlogged)
		// A partition that is restoring frees nothing until it has all that its last owner held.
		if p.progress.restoring || f.heldBytes < f.cfg.MaxHeldBytes && p.progress.hasRoom(p.fetched[0].Offset) {
			f.admitRecord(p, shift(&p.fetched))
			f.releaseRestored(p)
			blocked = 0
		} else {
			blocked++
		}
		if len(p.fetched) > 0 {
			f.backlogged = append(f.backlogged, p)
		} else {
			f.setPaused(p, false)
		}
	}
}

func (f *flow) admitRecord(p *partition, record *kgo.Record) {
	if record.Attrs.IsControl() {
		p.progress.skipTo(record.Offset + 1)
		f.touch(p)
		return
	}
	var previous *delivery
	if record.Key != nil {
		previous = p.lastOfKey[string(record.Key)]
	}
	if previous == nil && !p.progress.offer(record.Offset) {
		return
	}

	d := &delivery{partition: p}
	if record.Key != nil {
		p.lastOfKey[string(record.Key)] = d
	}
	if previous != nil {
		p.progress.offerQueued(record.Offset)
		d.record, d.sharedBytes = detached(record, previous.record)
		previous.nextOfKey = d
	} else {
		d.record, _ = detached(record, &kgo.Record{})
		if p.progress.restoring {
			p.restored = append(p.restored, d)
		} else {
			f.runWhenDue(d)
		}
	}
	f.hold(p, heldSize(record)-d.sharedBytes)
}

func (f *flow) releaseRestored(p *partition) {
	for !p.progress.restoring && len(p.restored) > 0 {
		f.runWhenDue(shift(&p.restored))
	}
}

func (f *flow) runWhenDue(d *delivery) {
	var wait time.Duration
	if f.cfg.DueAt != nil {
		if d.due.IsZero() {
			d.due = f.cfg.DueAt(d.record)
		}
		wait = time.Until(d.due)
	}
	if wait <= 0 {
		f.runnable = append(f.runnable, d)
		return
	}
	d.partition.timers[d] = time.AfterFunc(wait, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if delete(d.partition.timers, d); !d.partition.dropped {
			f.runWhenDue(d) // the wall clock may have been set back meanwhile
			f.advance()
		}
	})
}

// settle ends a delivery's run. An ack that comes after its partition left
// counts for nothing, even if the partition has since come back.
func (f *flow) settle(d *delivery, acked bool, outputs []*kgo.Record) {
	f.mu.Lock()
	defer f.mu.Unlock()

	if p := d.partition; acked && !p.dropped {
		p.progress.finish(d.record.Offset)
		f.hold(p, -heldSize(d.record))
		for _, output := range outputs {
			f.hold(p, heldSize(output))
			p.outputs = append(p.outputs, output)
			signal(f.staged)
		}
		f.touch(p)

		if next := d.nextOfKey; next != nil {
			p.progress.promote(next.record.Offset)
			f.hold(p, next.sharedBytes)
			f.runWhenDue(next)
		} else if d.record.Key != nil {
			delete(p.lastOfKey, string(d.record.Key))
		}
	}
	if f.running--; f.running == 0 {
		signal(f.idle)
	}
	f.advance()
}

// drain waits for running records once stopping is closed.
func (f *flow) drain(grace time.Duration) {
	deadline := time.After(grace)
	for {
		f.mu.Lock()
		running := f.running
		f.mu.Unlock()
		if running == 0 {
			return
		}
		select {
		case <-f.idle:
		case <-f.ctx.Done():
			return
		case <-deadline:
			f.log.Warn("shutting down with records unfinished; the next owner repeats them", "records", running)
			return
		}
	}
}

func (f *flow) stopped() bool {
	select {
	case <-f.stopping:
		return true
	default:
		return f.ctx.Err() != nil
	}
}

func (f *flow) touch(p *partition) {
	p.version++
	signal(f.changed)
}

func (f *flow) hold(p *partition, size int) {
	p.heldBytes += size
	f.heldBytes += size
}

func heldSize(record *kgo.Record) int {
	return recordOverhead + kafka.RecordSize(record) + max(len(record.Headers)-usualHeaders, 0)*kafka.HeaderWeight
}

// detached copies a record out of its fetch, all of which one that waits would keep in memory.
// What is the same as in the previous record of its key is shared instead, so copies of a record cost little.
func detached(fetched, previous *kgo.Record) (_ *kgo.Record, sharedBytes int) {
	keep := func(field, before []byte) []byte {
		if len(field) == 0 || !bytes.Equal(field, before) {
			return bytes.Clone(field)
		}
		sharedBytes += len(before)
		return before
	}
	record := *fetched
	record.Key, record.Value, record.Headers = keep(record.Key, previous.Key), keep(record.Value, previous.Value), slices.Clone(record.Headers)
	for i, header := range record.Headers {
		var before []byte
		if i < len(previous.Headers) {
			before = previous.Headers[i].Value
		}
		record.Headers[i] = kgo.RecordHeader{Key: strings.Clone(header.Key), Value: keep(header.Value, before)}
	}
	return &record, sharedBytes
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// shift takes a queue's first element and lets go of it.
func shift[T any](queue *[]*T) *T {
	first := (*queue)[0]
	(*queue)[0] = nil
	*queue = (*queue)[1:]
	return first
}
