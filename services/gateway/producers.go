package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
)

const (
	// queuePerProducer bounds the requests that are held in memory.
	queuePerProducer = 16

	anyPartition = -1
)

// producers is a bounded pool of transactional producers, each made on first use.
type producers struct {
	admitted chan struct{} // a token for each request that is waiting, or being checked or written
	turns    chan struct{} // a token for each producer that is taken
	stopping chan struct{}

	mu   sync.Mutex
	idle []*producer // a stack, so that light traffic needs only one
}

func newProducers(cfg kafka.Config, size int) *producers {
	ps := &producers{
		admitted: make(chan struct{}, size*queuePerProducer),
		turns:    make(chan struct{}, size),
		stopping: make(chan struct{}),
	}
	// Ids are random so that gateways never fence each other. A transaction
	// that a crash leaves open times out, and a kafkaclient.Watchdog ends one that hangs.
	process := rand.Text()
	for i := range size {
		ps.idle = append(ps.idle, &producer{kafka: cfg, id: fmt.Sprintf("gateway-%s-%d", process, i)})
	}
	return ps
}

func (ps *producers) admit() (leave func(), err error) {
	select {
	case ps.admitted <- struct{}{}:
		return func() { <-ps.admitted }, nil
	default:
		return nil, refuse(codeTooMany, "%d produce requests are in progress: try again", cap(ps.admitted))
	}
}

func (ps *producers) take(ctx context.Context) (*producer, error) {
	select {
	case ps.turns <- struct{}{}:
	case <-ps.stopping:
		return nil, errStopping
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for a free producer: %w", ctx.Err())
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.idle[len(ps.idle)-1]
	ps.idle = ps.idle[:len(ps.idle)-1]
	return p, nil
}

func (ps *producers) giveBack(p *producer) {
	ps.mu.Lock()
	ps.idle = append(ps.idle, p)
	ps.mu.Unlock()
	<-ps.turns
}

func (ps *producers) close() {
	close(ps.stopping)
	for range cap(ps.turns) {
		ps.turns <- struct{}{}
	}
	for _, p := range ps.idle {
		p.close()
	}
}

// producer holds one transactional id.
type producer struct {
	kafka      kafka.Config
	id         string
	transactor *kafkaclient.Transactor // nil until needed, and after a failure
}

// commit writes the records in one transaction, and sets their partitions and
// offsets. After any error but kafkaclient.ErrInDoubt, no reader will ever see them.
func (p *producer) commit(ctx context.Context, records []*kgo.Record) error {
	if p.transactor != nil && p.transactor.Spent() {
		p.close()
	}
	reused := p.transactor != nil
	err := p.try(ctx, records)
	if reused && isStale(err) {
		err = p.try(ctx, records)
	}
	return explainProduceError(err)
}

func (p *producer) try(ctx context.Context, records []*kgo.Record) (err error) {
	if p.transactor == nil {
		if p.transactor, err = kafkaclient.NewTransactor(ctx, p.kafka.Cluster(), p.id, kgo.RecordPartitioner(partitioner{})); err != nil {
			return err
		}
	}
	copies := make([]*kgo.Record, len(records))
	for i, r := range records {
		copies[i] = new(*r) // the client writes to what it is given, even after a failure
	}
	// A caller who hangs up must not leave a transaction open, holding readers up.
	if err = p.transactor.Append(context.WithoutCancel(ctx), copies); err != nil {
		// The next one ends this one's transaction, and knows of any new partition.
		p.close()
		return err
	}
	copy(records, copies)
	return nil
}

// isStale reports whether a transaction surely failed, and only because its producer is out of date.
// Kafka forgets a transactional id that has been unused for a week, and a topic may have been made again.
func isStale(err error) bool {
	stale := []error{kerr.InvalidProducerIDMapping, kerr.UnknownProducerID, kerr.InvalidProducerEpoch, kerr.ProducerFenced, kerr.UnknownTopicID}
	return !errors.Is(err, kafkaclient.ErrInDoubt) && slices.ContainsFunc(stale, func(cause error) bool { return errors.Is(err, cause) })
}

// explainProduceError names a record only if sending it again cannot help.
func explainProduceError(err error) error {
	failed, ok := errors.AsType[*kafkaclient.RecordError](err)
	switch {
	case !ok:
		return err
	case kafkaclient.TooLarge(failed):
		return inRecord(failed.Index, refuse(codeTooLarge, "it is larger than the topic's max.message.bytes or segment.bytes allows (%v)", failed))
	case errors.Is(failed, kerr.InvalidRecord):
		return inRecord(failed.Index, refuse(codeInvalid, "the topic refuses it, as a compacted one does a record without a key (%v)", failed))
	}
	return failed.Err
}

func (p *producer) close() {
	if p.transactor != nil {
		p.transactor.Close()
		p.transactor = nil
	}
}

// partitioner places a record as Java's client does, unless the caller chose.
type partitioner struct{ byKey kgo.TopicPartitioner }

func (partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	return partitioner{kgo.StickyKeyPartitioner(nil).ForTopic(topic)}
}

func (partitioner) RequiresConsistency(*kgo.Record) bool { return true }

func (p partitioner) Partition(r *kgo.Record, partitions int) int {
	switch {
	case r.Partition != anyPartition:
		return int(r.Partition)
	case r.Key == nil:
		return mathrand.IntN(partitions)
	}
	return p.byKey.Partition(r, partitions)
}
