package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// ErrAborted marks a commit that did not happen and never will. The caller may
// send the same records again.
var ErrAborted = errors.New("not committed")

// ErrInDoubt marks a transaction that Kafka was asked to commit, and did not confirm.
var ErrInDoubt = errors.New("the commit was not confirmed")

// findPartitionsEvery is how soon records go to partitions that were added to a topic.
const findPartitionsEvery = 10 * time.Second

// Transactor writes records and a group's positions all or nothing. It serves
// one goroutine at a time.
type Transactor struct {
	inspector
	life    context.Context    // of the client
	abandon context.CancelFunc // fails whatever the client is doing, for good
	id      string
	timeout time.Duration

	lastMu   sync.Mutex
	last     *awaitedMarkers // of the last commit, until they have been seen
	whenIdle *time.Timer     // looks for them if no transaction follows soon
	strays   strayRequests

	batchBytes map[string]int // the most to send at once to each topic that has refused a batch as too large
}

// NewTransactor takes over the transactional id. When it returns, earlier
// holders are fenced and their last transaction has been committed or aborted
// on every partition. If it is to commit positions, pass c through Committing.
func NewTransactor(ctx context.Context, c Cluster, id string, opts ...kgo.Opt) (*Transactor, error) {
	t := &Transactor{inspector: newInspector(c, slog.Default()), id: c.Prefix + id, timeout: c.CommitTimeout(), batchBytes: map[string]int{}}
	if c.BootID != "" {
		t.id += "-" + c.BootID
	}
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()

	var err error
	if t.features, err = c.features(ctx); err != nil {
		return nil, err
	}
	t.life, t.abandon = context.WithCancel(context.Background())
	t.client, err = c.NewClient(append([]kgo.Opt{
		kgo.WithContext(t.life),
		kgo.WithHooks(&t.strays),
		kgo.TransactionalID(t.id),
		kgo.TransactionTimeout(c.TransactionTimeout),
		kgo.MaxVersions(t.versions()),
		kgo.ProducerBatchMaxBytes(MaxBatchBytes),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MetadataMaxAge(findPartitionsEvery),
		kgo.ManualFlushing(), // one request per broker for the whole transaction
		kgo.MaxBufferedRecords(flushBytes),
		kgo.ConcurrentTransactionsBackoff(2 * time.Millisecond),
	}, opts...)...)
	if err != nil {
		t.abandon()
		return nil, err
	}
	if err = t.finishLast(ctx, t.id); err == nil {
		_, _, err = t.client.ProducerID(ctx)
	}
	if err != nil {
		t.Close()
		return nil, fmt.Errorf("take over transactional id %s: %w", t.id, err)
	}
	t.strays.possible.Store(false) // the new epoch shuts them out
	return t, nil
}

// Commit makes the records and the positions visible together. It leaves the
// records unchanged.
//
// After an error that is ErrAborted, the Transactor can be used again. After
// any other, the commit may have happened or may still happen: close this
// Transactor, make a new one with the same id, and read what the broker has.
func (t *Transactor) Commit(ctx context.Context, records []*kgo.Record, offsets Offsets) error {
	copies := make([]*kgo.Record, len(records))
	for i, r := range records {
		copies[i] = new(*r) // the client writes to what it is given
	}
	return t.commitSplitting(ctx, copies, offsets)
}

// Append is Commit for records alone, and sets their partitions and offsets.
// After any error but ErrInDoubt, no reader will ever see them.
func (t *Transactor) Append(ctx context.Context, records []*kgo.Record) error {
	return t.commitSplitting(ctx, records, Offsets{})
}

func (t *Transactor) commit(ctx context.Context, records []*kgo.Record, startsBatch map[int]bool, offsets Offsets) error {
	if t.life.Err() != nil { // the last commit's context ended just as it succeeded
		return fmt.Errorf("producer %s: %w", t.id, kgo.ErrClientClosed)
	}
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	// An idempotent producer ignores contexts while a batch is in doubt.
	defer context.AfterFunc(ctx, t.abandon)()

	if len(records) == 0 {
		// The client would not end a transaction that holds only offsets.
		return t.commitPositions(ctx, offsets)
	}
	by, err := t.begin(ctx)
	if err != nil {
		return fmt.Errorf("begin a transaction: %w", err)
	}
	markers := newAwaitedMarkers(t.id, by, offsets)
	if err := t.fill(ctx, by, records, startsBatch, offsets); err != nil {
		if abortErr := t.abort(ctx, records, markers); abortErr != nil {
			return fmt.Errorf("%w; then the abort failed: %w", err, abortErr)
		}
		if t.Spent() {
			return fmt.Errorf("%w; %w", err, errSpent)
		}
		if errors.Is(err, kerr.UnknownTopicID) {
			return err // only a new client can write to a topic that was deleted and made again
		}
		return fmt.Errorf("%w: %w", ErrAborted, err)
	}
	markers.endAsked = time.Now()
	if err := t.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return fmt.Errorf("%w: %w", ErrInDoubt, err)
	}
	markers.addWritten(records)
	t.lastMu.Lock()
	defer t.lastMu.Unlock()
	t.last = markers
	t.whenIdle = time.AfterFunc(repairAfter/8, func() { _ = t.awaitLast(t.life) })
	return nil
}

// begin waits for the last commit's markers only now, when they have usually long been written.
func (t *Transactor) begin(ctx context.Context) (producer, error) {
	if err := t.awaitLast(ctx); err != nil {
		return producer{}, err
	}
	if t.Spent() {
		return producer{}, errSpent
	}
	by, err := t.producer(ctx)
	if err != nil {
		return by, err
	}
	return by, t.client.BeginTransaction()
}

func (t *Transactor) awaitLast(ctx context.Context) error {
	t.lastMu.Lock()
	defer t.lastMu.Unlock()
	if t.last == nil {
		return nil
	}
	t.whenIdle.Stop()
	err := t.awaitEnd(ctx, t.last)
	if err == nil {
		t.last = nil
	}
	return err
}

func (t *Transactor) awaitEnd(ctx context.Context, markers *awaitedMarkers) error {
	err := t.await(ctx, markers)
	// After this long the marker may be a watchdog's. A second watchdog's may then be on its way, and
	// would end our next transaction.
	if t.describable && time.Since(markers.endAsked) >= repairAfter {
		t.strays.possible.Store(true)
	}
	return err
}

func (t *Transactor) fill(ctx context.Context, before producer, records []*kgo.Record, startsBatch map[int]bool, offsets Offsets) error {
	if err := t.produce(ctx, records, startsBatch); err != nil {
		return fmt.Errorf("%w: %w", ErrNotWritten, err)
	}
	if err := t.addPositions(ctx, before, offsets); err != nil {
		return err
	}
	// A client that recovers by taking a new epoch has aborted what it wrote so far.
	after, err := t.producer(ctx)
	if err == nil && after != before {
		return errors.New("the producer's epoch changed within the transaction")
	}
	return err
}

func (t *Transactor) abort(ctx context.Context, records []*kgo.Record, markers *awaitedMarkers) error {
	if err := t.client.AbortBufferedRecords(ctx); err != nil {
		return err
	}
	markers.endAsked = time.Now()
	if err := t.client.EndTransaction(ctx, kgo.TryAbort); err != nil {
		return err
	}
	// A record that failed may have been written all the same, anywhere before the end of its topic.
	var topics []string
	for _, r := range records {
		topics = append(topics, r.Topic)
	}
	partitions, err := t.partitions(ctx, topics...)
	if err != nil {
		return err
	}
	if markers.ends, err = t.offsets(ctx, highWatermark, slices.Values(partitions)); err != nil {
		return err
	}
	// This comes first because the client may recover by taking a new epoch, which erases the outcome.
	if err := t.awaitEnd(ctx, markers); err != nil || t.Spent() {
		return err
	}
	_, err = t.producer(ctx)
	return err
}

type producer struct {
	id    int64
	epoch int16
}

func (t *Transactor) producer(ctx context.Context) (p producer, err error) {
	if p.id, p.epoch, err = t.client.ProducerID(ctx); err != nil {
		return p, fmt.Errorf("producer %s: %w", t.id, err)
	}
	return p, nil
}

// Close leaves an open transaction to the next holder of the id, or to its timeout.
func (t *Transactor) Close() {
	t.abandon()
	t.client.Close()
}
