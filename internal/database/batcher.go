package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
)

const (
	defaultBatchSize = 1024

	// idleLife is how long a Batcher's goroutine waits for another call. A new one would have to grow its stack again.
	idleLife = 100 * time.Millisecond

	// maxPace bounds a slow batch and its rest together. On a saturated machine, a batch
	// may have pacePerCall for each of its calls instead, up to maxDelayedPace.
	maxPace        = 25 * time.Millisecond
	pacePerCall    = time.Millisecond
	maxDelayedPace = 80 * time.Millisecond
)

// BatcherOptions tune a [Batcher]. The zero value is valid.
type BatcherOptions[In any] struct {
	// Key names the row that an input writes. Inputs with one key go into
	// separate batches, in order of arrival. A batch is sorted by key, so that
	// all processes lock rows in the same order.
	Key func(In) string

	// AfterCommit runs after each commit, before the callers go on. It must
	// not block.
	AfterCommit func()

	// OneStatement saves the round trips of BEGIN and COMMIT. Set it when at
	// most one statement of the write function changes anything, and the
	// function may be run again after that statement.
	OneStatement bool

	// ShortestLull is the least pause in the calls that a busy Batcher takes for the end of
	// a burst: 2 ms by default. A longer one, up to 10 ms, makes larger batches of an uneven stream.
	ShortestLull time.Duration

	// MaxSize bounds the inputs in a batch; 1,024 by default.
	MaxSize int
}

// A Batcher lets concurrent calls share a transaction (group commit). Under a light load a call is written at once, and
// those that arrive meanwhile form the next batch. A busy Batcher waits for more: see gather.go.
type Batcher[In, Out any] struct {
	db    *DB
	write func(tx *gorm.DB, in []In) ([]Out, error)
	opts  BatcherOptions[In]

	mu       sync.Mutex
	waiting  []*call[In, Out]
	arrivals arrivals
	running  bool
	called   chan struct{} // wakes run, when the first call of a batch comes

	pacer backoff.Pacer // belongs to run
}

type call[In, Out any] struct {
	in        In
	key       string
	cancelled <-chan struct{}

	out  *Out // in its batch's outputs, which saves a copy of a large one
	err  error
	done chan struct{}
}

// NewBatcher returns a Batcher that stores its inputs with write. That returns an
// output per input, in the same order, or nil if it has none to give. It may reuse the slice of inputs for
// that. It can run more than once for an input, so it must have no other effect outside tx.
func NewBatcher[In, Out any](db *DB, write func(tx *gorm.DB, in []In) ([]Out, error), opts BatcherOptions[In]) *Batcher[In, Out] {
	if opts.MaxSize <= 0 {
		opts.MaxSize = defaultBatchSize
	}
	return &Batcher[In, Out]{
		db: db, write: write, opts: opts, called: make(chan struct{}, 1),
		arrivals: arrivals{shortestLull: cmp.Or(opts.ShortestLull, defaultLull)}, pacer: backoff.Pacer{Most: maxPace},
	}
}

// Do writes in, and returns once that is committed. An input that the database
// refuses fails alone. After an [Unavailable] error, which includes the end of ctx, the input may or
// may not be written.
func (b *Batcher[In, Out]) Do(ctx context.Context, in In) (Out, error) {
	c := &call[In, Out]{in: in, cancelled: ctx.Done(), done: make(chan struct{})}
	if b.opts.Key != nil {
		c.key = b.opts.Key(in)
	}

	b.mu.Lock()
	b.waiting = append(b.waiting, c)
	b.arrivals.add(time.Now())
	if !b.running {
		b.running = true
		go b.run()
	} else if len(b.waiting) == 1 {
		signal(b.called)
	}
	b.mu.Unlock()

	var none Out
	select {
	case <-c.done:
		if c.out == nil {
			return none, c.err
		}
		return *c.out, nil
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// run writes batch after batch, and ends when no call has come for a while.
func (b *Batcher[In, Out]) run() {
	for b.awaitCall() {
		b.gather()
		calls := b.take()
		if len(calls) == 0 {
			continue
		}
		started := time.Now()
		if err := b.commitOrSplit(calls); err != nil && time.Since(started) > callTimeout/2 {
			// The queued calls have already waited through this timeout. Fail them now, so that they do not wait
			// through another.
			b.mu.Lock()
			fail(b.waiting, err)
			b.waiting = nil
			b.arrivals.taken(0)
			b.mu.Unlock()
		}
		if b.worthWaiting(calls) {
			b.pacer.MostWhenDelayed = min(time.Duration(len(calls))*pacePerCall, maxDelayedPace)
			time.Sleep(b.pacer.Rest(time.Since(started)))
		}
	}
}

// awaitCall returns true as soon as a call waits. After idleLife without one it returns false, and leaves it to the next call to start run again.
func (b *Batcher[In, Out]) awaitCall() bool {
	for expired := false; ; {
		b.mu.Lock()
		waits := len(b.waiting) > 0
		b.running = waits || !expired
		b.mu.Unlock()
		if waits || expired {
			return waits
		}
		select {
		case <-b.called:
		case <-time.After(idleLife):
			expired = true
		}
	}
}

// gather waits until the batch is due or full.
func (b *Batcher[In, Out]) gather() {
	// The first look comes soon, since the rest of a burst brings the due time forward.
	for longest := defaultLull; ; longest = longestLull {
		b.mu.Lock()
		wait, full := time.Until(b.arrivals.due()), len(b.waiting) >= b.opts.MaxSize
		leftOver := len(b.waiting) > b.arrivals.count // from the last batch, so they have waited already
		b.mu.Unlock()
		if wait <= 0 || full || leftOver {
			return
		}
		time.Sleep(min(wait, longest))
	}
}

// take removes the next batch from the queue.
func (b *Batcher[In, Out]) take() []*call[In, Out] {
	b.mu.Lock()
	size := min(len(b.waiting), b.opts.MaxSize)
	calls := make([]*call[In, Out], 0, size)
	keys := make(map[string]bool, size)
	b.waiting = slices.DeleteFunc(b.waiting, func(c *call[In, Out]) bool {
		select {
		case <-c.cancelled:
			return true
		default:
		}
		if len(calls) == size || keys[c.key] {
			return false
		}
		if b.opts.Key != nil {
			keys[c.key] = true
		}
		calls = append(calls, c)
		return true
	})
	b.arrivals.taken(len(calls))
	b.mu.Unlock()

	if b.opts.Key != nil {
		slices.SortFunc(calls, func(a, b *call[In, Out]) int { return strings.Compare(a.key, b.key) })
	}
	return calls
}

// worthWaiting reports whether calls overlap, and the next batch has room.
func (b *Batcher[In, Out]) worthWaiting(last []*call[In, Out]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting) < b.opts.MaxSize && (len(last) > 1 || len(b.waiting) > 1)
}

// commitOrSplit answers every call. It halves a refused batch until the bad input is
// alone, and returns an error only when the database is unavailable.
func (b *Batcher[In, Out]) commitOrSplit(calls []*call[In, Out]) error {
	out, err := b.commit(calls)
	switch {
	case err == nil:
		if b.opts.AfterCommit != nil {
			b.opts.AfterCommit()
		}
		for i, c := range calls {
			if out != nil {
				c.out = &out[i]
			}
			close(c.done)
		}
		return nil
	case Unavailable(err):
		fail(calls, err)
		return err
	case len(calls) == 1:
		fail(calls, err)
		return nil
	}
	first, second := calls[:len(calls)/2], calls[len(calls)/2:]
	if err := b.commitOrSplit(first); err != nil {
		fail(second, err)
		return err
	}
	return b.commitOrSplit(second)
}

func (b *Batcher[In, Out]) commit(calls []*call[In, Out]) (out []Out, err error) {
	// No caller could recover a panic on this goroutine.
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: the write panicked: %v", ErrBadRow, p)
		}
	}()
	write := func(tx *gorm.DB) (err error) {
		in := make([]In, len(calls)) // anew for each try, since write may change it
		for i, c := range calls {
			in[i] = c.in
		}
		if out, err = b.write(tx, in); err == nil && out != nil && len(out) != len(in) {
			return errOutputCount
		}
		return err
	}
	if !b.opts.OneStatement {
		write = inTransaction(write)
	}
	b.db.batchInputs.Add(int64(len(calls)))
	// The write belongs to no single caller, so no caller's context ends it.
	err = b.db.write(context.Background(), b.db.batchDB, write)
	return out, err
}

var errOutputCount = errors.New("a batch's write function must return one output per input, or nil")

func fail[In, Out any](calls []*call[In, Out], err error) {
	for _, c := range calls {
		c.err = err
		close(c.done)
	}
}
