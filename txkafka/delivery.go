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

// handoff is one handing of a record to Watermill, with the outputs staged for it.
type handoff struct {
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
		outputs, acked := sc.handOff(d)
		if acked || !sc.pause(d, backoff.Delay(failures)) {
			sc.finish(d, acked, outputs)
			return
		}
	}
}

func (sc *scheduler) handOff(d *delivery) (outputs []*kgo.Record, acked bool) {
	h := &handoff{record: d.record, stopping: sc.stopping}
	ctx, cancel := context.WithCancel(context.WithValue(d.partition.ctx, handoffKey{}, h))
	defer cancel()
	msg := toMessage(ctx, d.record)

	select {
	case sc.out <- msg: // to whoever called Subscribe, such as the router in PubSub.Run
	case <-sc.stopping:
		return nil, false
	case <-ctx.Done():
		return nil, false
	}

	select {
	case <-msg.Acked():
		sc.cfg.Observer.Acked()
		// A handler that saw its context end may have acked only to get out.
		return h.end(), ctx.Err() == nil
	case <-msg.Nacked():
		sc.cfg.Observer.Nacked()
	case <-ctx.Done():
	}
	h.end()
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

func (h *handoff) stage(output *kgo.Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.over {
		return errTooLate
	}
	h.outputs = append(h.outputs, output)
	return nil
}

func (h *handoff) end() []*kgo.Record {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.over = true
	return h.outputs
}
