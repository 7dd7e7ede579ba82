package txkafka

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafkaclient"
)

// recordOverhead is roughly what we keep in memory beside the bytes of a record with up to usualHeaders.
const (
	recordOverhead = 512
	usualHeaders   = 16
)

// scheduler moves records through these states, and keeps each one bounded:
//
//	fetched   in its partition's queue; fetching pauses until the queue is empty
//	admitted  known to progress; waits for its key's turn and for its due time
//	runnable  waits for one of MaxInFlight places
//	running   delivered, until it is acked
//	finished  its outputs wait for the next commit
//
// From admitted to committed a record counts against MaxHeldBytes.
type scheduler struct {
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

func newScheduler(ctx context.Context, sub *subscription, fetcher *kgo.Client, stopping <-chan struct{}) *scheduler {
	return &scheduler{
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

// advance moves every record as far as the bounds allow. The caller holds mu, as for
// every method below that does not take it itself.
func (sc *scheduler) advance() {
	if sc.stopped() {
		return
	}
	sc.admit()
	if len(sc.backlogged) == 0 || sc.heldBytes < sc.cfg.MaxHeldBytes {
		signal(sc.room)
	}
	for sc.running < sc.cfg.MaxInFlight && len(sc.runnable) > 0 {
		d := shift(&sc.runnable)
		sc.running++
		sc.workers.Go(func() { sc.deliver(d) })
	}
}

// admit takes one record from each partition in turn, so that none starves.
func (sc *scheduler) admit() {
	for blocked := 0; blocked < len(sc.backlogged); {
		p := shift(&sc.backlogged)
		// After a takeover, a partition is restoring: none of its records runs until it has read again all
		// that its last owner left unfinished. So it may go past the byte limit, or it would never get there.
		if p.progress.restoring || sc.heldBytes < sc.cfg.MaxHeldBytes && p.progress.hasRoom(p.fetched[0].Offset) {
			sc.admitRecord(p, shift(&p.fetched))
			sc.releaseRestored(p)
			blocked = 0
		} else {
			blocked++
		}
		if len(p.fetched) > 0 {
			sc.backlogged = append(sc.backlogged, p)
		} else {
			sc.setPaused(p, false)
		}
	}
}

func (sc *scheduler) admitRecord(p *partition, record *kgo.Record) {
	if record.Attrs.IsControl() {
		p.progress.skipTo(record.Offset + 1)
		sc.touch(p)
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
			sc.runWhenDue(d)
		}
	}
	sc.addHeldBytes(p, heldSize(record)-d.sharedBytes)
}

func (sc *scheduler) releaseRestored(p *partition) {
	for !p.progress.restoring && len(p.restored) > 0 {
		sc.runWhenDue(shift(&p.restored))
	}
}

func (sc *scheduler) runWhenDue(d *delivery) {
	var wait time.Duration
	if sc.cfg.DueAt != nil {
		if d.due.IsZero() {
			d.due = sc.cfg.DueAt(d.record)
		}
		wait = time.Until(d.due)
	}
	if wait <= 0 {
		sc.runnable = append(sc.runnable, d)
		return
	}
	d.partition.timers[d] = time.AfterFunc(wait, func() {
		sc.mu.Lock()
		defer sc.mu.Unlock()
		if delete(d.partition.timers, d); !d.partition.dropped {
			sc.runWhenDue(d) // the wall clock may have been set back meanwhile
			sc.advance()
		}
	})
}

// finish ends a delivery's run. An ack that comes after its partition left
// counts for nothing, even if the partition has since come back.
func (sc *scheduler) finish(d *delivery, acked bool, outputs []*kgo.Record) {
	sc.mu.Lock()
	defer sc.mu.Unlock()

	if p := d.partition; acked && !p.dropped {
		p.progress.finish(d.record.Offset)
		sc.addHeldBytes(p, -heldSize(d.record))
		for _, output := range outputs {
			sc.addHeldBytes(p, heldSize(output))
			p.outputs = append(p.outputs, output)
			signal(sc.staged)
		}
		sc.touch(p)

		if next := d.nextOfKey; next != nil {
			p.progress.promote(next.record.Offset)
			sc.addHeldBytes(p, next.sharedBytes)
			sc.runWhenDue(next)
		} else if d.record.Key != nil {
			delete(p.lastOfKey, string(d.record.Key))
		}
	}
	if sc.running--; sc.running == 0 {
		signal(sc.idle)
	}
	sc.advance()
}

// drain waits for running records once stopping is closed.
func (sc *scheduler) drain(grace time.Duration) {
	deadline := time.After(grace)
	for {
		sc.mu.Lock()
		running := sc.running
		sc.mu.Unlock()
		if running == 0 {
			return
		}
		select {
		case <-sc.idle:
		case <-sc.ctx.Done():
			return
		case <-deadline:
			sc.log.Warn("shutting down with records unfinished; the next owner repeats them", "records", running)
			return
		}
	}
}

func (sc *scheduler) stopped() bool {
	select {
	case <-sc.stopping:
		return true
	default:
		return sc.ctx.Err() != nil
	}
}

func (sc *scheduler) touch(p *partition) {
	p.version++
	signal(sc.changed)
}

func (sc *scheduler) addHeldBytes(p *partition, size int) {
	p.heldBytes += size
	sc.heldBytes += size
}

func heldSize(record *kgo.Record) int {
	return recordOverhead + kafkaclient.RecordSize(record) + max(len(record.Headers)-usualHeaders, 0)*kafkaclient.HeaderWeight
}

// detached copies a record out of its fetch, so that a waiting record does not keep the whole fetch in memory.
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
