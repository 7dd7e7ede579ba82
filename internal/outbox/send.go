package outbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/text"
)

const (
	// These space batches that are not full. A transaction costs the broker
	// milliseconds of CPU, whatever its size.
	minPace = 24 * time.Millisecond
	maxPace = 500 * time.Millisecond
	// nextCommitWait is how long a rested relay waits for one more SQL commit.
	// The events of a commit that it just missed would wait a whole pace.
	nextCommitWait = 10 * time.Millisecond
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
	limit int   // rows in the next batch; lowered to find a row that is refused
}

// sendUntil sends batch after batch, until one fails, or stopping has closed
// and the outbox is empty.
func (s *sender) sendUntil(ctx context.Context, stopping <-chan struct{}) error {
	pacer := backoff.Pacer{Least: minPace, Most: maxPace}
	var active time.Time // when rows were last found or announced
	for {
		s.stepBegan = time.Now()
		last := closed(stopping)
		s.forgetWake() // this batch covers it

		next, err := s.table.advance(ctx, s.sent, s.limit)
		if err != nil {
			return err
		}
		s.sent = token{}

		switch {
		case len(next.rows) > 0:
			if err := s.send(ctx, next); err != nil {
				return err
			}
			active = time.Now()
			if !next.full {
				_ = backoff.Sleep(ctx, pacer.Rest(time.Since(s.stepBegan)))
				s.forgetWake()
				s.awaitWake(ctx, stopping, nextCommitWait)
			}
		case last:
			return nil
		default:
			poll := pollEvery
			if time.Since(active) < database.SignalEvery {
				poll = minPace // other processes are holding their next signal back
			}
			if s.awaitWake(ctx, stopping, poll) {
				active = time.Now()
			}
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

func (s *sender) awaitWake(ctx context.Context, stopping <-chan struct{}, limit time.Duration) (woken bool) {
	select {
	case <-s.outbox.added.Received():
		return true
	case <-time.After(limit):
	case <-stopping:
	case <-ctx.Done():
	}
	return false
}

// send publishes a batch, or narrows down the row that keeps it from being
// published. After an error, nobody knows whether it was.
func (s *sender) send(ctx context.Context, b batch) error {
	switch err := s.commit(ctx, b); {
	case err == nil:
		s.sent, s.limit = b.token, min(2*s.limit, maxBatchRows)
		s.metrics.sent.Add(float64(len(b.rows)))
		return nil
	case !refused(err):
		return fmt.Errorf("publish %d events: %w", len(b.rows), err)
	case len(b.rows) > 1:
		s.limit = len(b.rows) / 2
		return nil
	default:
		r := b.rows[0]
		s.log.Error("an event cannot be published and stays in the table: raise its topic's max.message.bytes "+
			"or mend the row, then restart the service", "id", r.id, "topic", r.topic, "value_bytes", len(r.value), "error", err)
		return s.table.setAside(ctx, r.id, text.Clean(err.Error(), maxRefusalBytes))
	}
}

// commit puts the rows and their token into one Kafka transaction.
func (s *sender) commit(ctx context.Context, b batch) error {
	records := make([]*kgo.Record, len(b.rows))
	for i, r := range b.rows {
		headers, err := decodeHeaders(r.headers)
		if err != nil {
			return err
		}
		records[i] = &kgo.Record{Topic: r.topic, Key: r.key, Value: r.value, Headers: headers, Timestamp: b.token.time()}
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	return s.kafka.Commit(ctx, records, kafka.Offsets{
		Group:     s.group,
		Positions: []kafka.Position{{Topic: s.topic, Metadata: b.token.metadata()}},
	})
}

// refused reports whether a batch surely was not published, through the fault
// of a row. A missing topic or permission is an outage instead: it hits every
// row, and they all go out in order once it is mended.
func refused(err error) bool {
	badRecord := errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) || errors.Is(err, kerr.InvalidRecord)
	return errors.Is(err, errDamagedHeaders) || (badRecord && errors.Is(err, kafka.ErrAborted))
}
