package txkafka

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
)

var errTooLate = errors.New("txkafka: the message that this output belongs to is already acked or nacked")

// delivery is an admitted record.
type delivery struct {
	partition *partition
	record    *kgo.Record
	due       time.Time
	nextOfKey *delivery // waits for this one
	// sharedBytes are the same as in the record that this one waits for. They count as that record's until it finishes.
	sharedBytes int
}

// attempt is one handing of a record to Watermill, with the outputs staged for it.
type attempt struct {
	record   *kgo.Record
	stopping <-chan struct{}

	mu      sync.Mutex
	over    bool
	outputs []*kgo.Record
}

// deliver repeats a record until it is acked. It keeps its place in flight
// between tries, which bounds the load on whatever is making it fail.
func (sc *scheduler) deliver(d *delivery) {
	sc.cfg.Observer.InFlight(1)
	defer sc.cfg.Observer.InFlight(-1)

	for failures := 1; ; failures++ {
		outputs, acked := sc.attempt(d)
		if acked || !sc.pause(d, backoff.Delay(failures)) {
			sc.finish(d, acked, outputs)
			return
		}
	}
}

func (sc *scheduler) attempt(d *delivery) (outputs []*kgo.Record, acked bool) {
	a := &attempt{record: d.record, stopping: sc.stopping}
	ctx, cancel := context.WithCancel(context.WithValue(d.partition.ctx, attemptKey{}, a))
	defer cancel()
	msg := toMessage(ctx, d.record)

	select {
	case sc.out <- msg:
	case <-sc.stopping:
		return nil, false
	case <-ctx.Done():
		return nil, false
	}

	select {
	case <-msg.Acked():
		sc.cfg.Observer.Acked()
		// A handler that saw its context end may have acked only to get out.
		return a.end(), ctx.Err() == nil
	case <-msg.Nacked():
		sc.cfg.Observer.Nacked()
	case <-ctx.Done():
	}
	a.end()
	return nil, false
}

// pause reports whether to try again.
func (sc *scheduler) pause(d *delivery, delay time.Duration) bool {
	select {
	case <-time.After(delay):
		return d.partition.ctx.Err() == nil && !sc.stopped()
	case <-sc.stopping:
	case <-d.partition.ctx.Done():
	}
	return false
}

func (a *attempt) stage(output *kgo.Record) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.over {
		return errTooLate
	}
	a.outputs = append(a.outputs, output)
	return nil
}

func (a *attempt) end() []*kgo.Record {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.over = true
	return a.outputs
}
