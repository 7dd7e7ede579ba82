package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/text"
)

const (
	// deleteWait is how long after its pause a relay waits for new rows before it deletes the sent
	// ones. The statement that stamps the next batch deletes them too, so waiting saves a commit.
	deleteWait = 40 * time.Millisecond
	// kafkaTimeout is how long a relay that cannot reach Kafka keeps the lock.
	kafkaTimeout = 15 * time.Second

	maxRefusalBytes = 500
)

// A sender is a relay that holds the lock and has fenced those before it.
type sender struct {
	*relay
	table lockedTable
	kafka transactor

	sent  token // committed to Kafka; its rows are not deleted yet
	limit int   // the most rows in a batch
}

// sendBatches sends batch after batch, until one fails, or stopping has closed
// and the outbox is empty.
func (s *sender) sendBatches(ctx context.Context, stopping <-chan struct{}) error {
	var pace pace
	for {
		s.stepBegan = time.Now()
		stopRequested := closed(stopping)
		s.forgetWake() // the read below sees the rows that a pending wake-up announces

		next, err := s.table.nextBatch(ctx, s.sent, s.limit)
		if err != nil {
			return err
		}
		s.sent = token{}

		switch {
		case len(next.rows) > 0:
			if err := s.send(ctx, next); err != nil {
				return err
			}
			pace.events.Add(time.Now(), len(next.rows))
			if !next.full {
				_ = backoff.Sleep(ctx, pace.rest(time.Since(s.stepBegan)))
				if s.sent != (token{}) { // otherwise a row was set aside, and the others still wait
					s.awaitWake(ctx, stopping, deleteWait)
				}
			}
		case stopRequested:
			return nil
		default:
			s.awaitWake(ctx, stopping, backoff.UntilTick(pollEvery))
		}
		s.failures = 0
	}
}

func (s *sender) forgetWake() {
	select {
	case <-s.outbox.added.Received():
	default:
	}
}

func (s *sender) awaitWake(ctx context.Context, stopping <-chan struct{}, limit time.Duration) {
	select {
	case <-s.outbox.added.Received():
	case <-time.After(limit):
	case <-stopping:
	case <-ctx.Done():
	}
}

// send publishes a batch, or sets aside the rows that keep it from being
// published. After an error, the batch may or may not be in Kafka.
func (s *sender) send(ctx context.Context, b batch) error {
	err := s.commit(ctx, b)
	if err == nil {
		s.sent, s.table.confirmed = b.token, s.table.stamped
		s.metrics.sent.Add(float64(len(b.rows)))
		return nil
	}
	refused, ok := kafkaclient.Refused(err)
	if !ok && !errors.Is(err, errDamagedHeaders) {
		err = fmt.Errorf("publish %d events: %w", len(b.rows), err)
		if errors.Is(err, kafkaclient.ErrNotWritten) {
			return s.outbox.noteOutage(err)
		}
		return err
	}
	for i, r := range b.rows {
		if record, _ := r.record(b.token); i == refused.Index || refused.AlsoRefuses(record) {
			if err := s.setAside(ctx, r, refused); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *sender) setAside(ctx context.Context, r row, refusal error) error {
	s.log.Error("an event cannot be published and stays in the table: mend its topic's settings "+
		"or the row, then restart the service", "id", r.id, "topic", r.topic, "value_bytes", len(r.value), "error", refusal)
	return s.table.setAside(ctx, r.id, text.Clean(refusal.Error(), maxRefusalBytes))
}

// An outage is a failure to write that is no row's fault, such as a missing right or too few replicas.
type outage struct {
	err error
	at  time.Time
}

func (o *Outbox) noteOutage(err error) error {
	o.changed.Store(true)
	o.outage.Store(&outage{err, time.Now()})
	return err
}

// Ready fails while events that Kafka would not take from this process's relay still wait.
func (o *Outbox) Ready(context.Context) error {
	last, waiting := o.outage.Load(), o.backlog.Load()
	if last != nil && waiting.waiting > 0 && waiting.oldest.Before(last.at) {
		return last.err
	}
	return nil
}

func (r row) record(stamp token) (*kgo.Record, error) {
	headers, err := decodeHeaders(r.headers)
	return &kgo.Record{Topic: r.topic, Key: r.key, Value: r.value, Headers: headers, Timestamp: stamp.time()}, err
}

// commit puts the rows and their token into one Kafka transaction.
func (s *sender) commit(ctx context.Context, b batch) error {
	records := make([]*kgo.Record, len(b.rows))
	for i, r := range b.rows {
		var err error
		if records[i], err = r.record(b.token); err != nil {
			return &kafkaclient.RecordError{Index: i, Err: err}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	return s.kafka.Commit(ctx, records, kafkaclient.Offsets{
		Group:     s.group,
		Positions: []kafkaclient.Position{{Topic: s.topic, Offset: s.table.stamped, Metadata: b.token.metadata()}},
	})
}
