package database

import (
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

	// These set the pause between batches while calls overlap. Waiting makes batches large, and rows
	// are cheap next to statements and commits.
	minPace = 10 * time.Millisecond
	maxPace = 25 * time.Millisecond

	// A Batcher whose calls overlapped within busyFor expects them in bursts. It
	// writes once none has come for gatherGap, or after gatherLimit.
	busyFor     = time.Second
	gatherGap   = time.Millisecond
	gatherLimit = 5 * time.Millisecond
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

	// MaxSize bounds the inputs in a batch; 1,024 by default.
	MaxSize int
}

// A Batcher lets concurrent calls share a transaction (group commit). A call to an idle Batcher is
// written at once; those that arrive meanwhile form the next batch.
type Batcher[In, Out any] struct {
	db    *DB
	write func(tx *gorm.DB, in []In) ([]Out, error)
	opts  BatcherOptions[In]

	mu      sync.Mutex
	waiting []*call[In, Out]
	running bool

	// These belong to run.
	pacer      backoff.Pacer
	overlapped time.Time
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
// output per input, in the same order, or nil if it has none to give. It can run
// more than once for an input, so it must have no effect outside tx.
func NewBatcher[In, Out any](db *DB, write func(tx *gorm.DB, in []In) ([]Out, error), opts BatcherOptions[In]) *Batcher[In, Out] {
	if opts.MaxSize <= 0 {
		opts.MaxSize = defaultBatchSize
	}
	return &Batcher[In, Out]{db: db, write: write, opts: opts, pacer: backoff.Pacer{Least: minPace, Most: maxPace}}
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
	if !b.running {
		b.running = true
		go b.run()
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

// run writes batch after batch, and ends when nobody is waiting.
func (b *Batcher[In, Out]) run() {
	for {
		if time.Since(b.overlapped) < busyFor {
			b.gather()
		}
		calls := b.take()
		if len(calls) == 0 {
			return
		}
		started := time.Now()
		if err := b.commitOrSplit(calls); err != nil && time.Since(started) > callTimeout/2 {
			// The queued calls have already waited through this timeout. Fail them now, so that they do not wait
			// through another.
			b.mu.Lock()
			fail(b.waiting, err)
			b.waiting = nil
			b.mu.Unlock()
		}
		if b.worthWaiting(calls) {
			b.overlapped = time.Now()
			time.Sleep(b.pacer.Rest(time.Since(started)))
		}
	}
}

// gather waits for the rest of a burst, such as the records of one fetch. Its
// first call would otherwise be written alone, and the others only after the pause between batches.
func (b *Batcher[In, Out]) gather() {
	for began, before := time.Now(), 0; time.Since(began) < gatherLimit; time.Sleep(gatherGap) {
		b.mu.Lock()
		waiting := len(b.waiting)
		b.mu.Unlock()
		if waiting == before || waiting >= b.opts.MaxSize {
			return
		}
		before = waiting
	}
}

// take removes the next batch from the queue. If there is none, run must end.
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
	b.running = len(calls) > 0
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
	in := make([]In, len(calls))
	for i, c := range calls {
		in[i] = c.in
	}
	write := func(tx *gorm.DB) (err error) {
		if out, err = b.write(tx, in); err == nil && out != nil && len(out) != len(in) {
			return errOutputCount
		}
		return err
	}
	if !b.opts.OneStatement {
		write = inTransaction(write)
	}
	b.db.batchInputs.Add(int64(len(in)))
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
