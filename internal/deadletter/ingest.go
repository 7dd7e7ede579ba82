package deadletter

import (
	"cmp"
	"context"
	"errors"
	"slices"

	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
)

// ingest stores a batch of messages from the dead-letter topic. It waits out any outage.
func (s *Service) ingest(ctx context.Context, messages []*message.Message) error {
	if err := s.monitor.Wait(ctx); err != nil { // the payments that these letters hold may be missing
		return err
	}
	defer s.monitor.Wrote()
	var horizon millis.Time
	if err := backoff.Retry(ctx, s.log, "store dead letters", func() (err error) { horizon, err = s.prunedBefore(ctx); return err }); err != nil {
		return err
	}
	messages = slices.DeleteFunc(slices.Clone(messages), func(msg *message.Message) bool {
		written, _ := wmkafka.MessageTimestampFromCtx(msg.Context())
		return writtenBefore(written, horizon)
	})
	batch := make([]incoming, len(messages))
	var reading errgroup.Group
	for i, msg := range messages {
		reading.Go(func() (err error) {
			batch[i], err = s.readMessage(ctx, msg)
			return err
		})
	}
	if err := reading.Wait(); err != nil {
		return err
	}
	return backoff.Retry(ctx, s.log, "store dead letters", func() error { return s.save(ctx, batch) })
}

// readMessage asks Work what a message's record is about, and makes a letter of it.
func (s *Service) readMessage(ctx context.Context, msg *message.Message) (incoming, error) {
	raw, err := parseRecord(msg.Payload) // the whole record, as consumer_unmarshal.go has encoded it
	if err != nil {
		return incoming{}, err
	}
	record := raw.kafka()
	record.Partition, _ = wmkafka.MessagePartitionFromCtx(msg.Context())
	record.Offset, _ = wmkafka.MessagePartitionOffsetFromCtx(msg.Context())
	record.Timestamp, _ = wmkafka.MessageTimestampFromCtx(msg.Context())

	var about Summary
	err = backoff.Retry(ctx, s.log, "describe a dead letter", func() (err error) {
		about, err = s.describe(ctx, record)
		return err
	})
	in := newIncoming(record, msg.Payload, about)
	in.DeadAt = min(in.DeadAt, s.now())
	return in, err
}

// save stores the letters that are not stored yet, and holds their orders. It is safe to repeat.
func (s *Service) save(ctx context.Context, batch []incoming) error {
	if err := s.upgradeOldLetters(ctx); err != nil {
		return err
	}
	if err := s.insertOrSplit(ctx, batch); err != nil {
		return err
	}
	return s.closeNewIfEnded(ctx, batch)
}

// insertOrSplit inserts a batch. The database may refuse a row, for example because of a constraint that the shop has
// added. The batch is then halved until that row is alone, so that it holds up no other letter.
func (s *Service) insertOrSplit(ctx context.Context, batch []incoming) error {
	err := s.insert(ctx, batch, s.work.Hold)
	if !database.Refused(err) || len(batch) == 0 {
		return err
	}
	if half := len(batch) / 2; half > 0 {
		return errors.Join(s.insertOrSplit(ctx, batch[:half]), s.insertOrSplit(ctx, batch[half:]))
	}
	return s.keepRefused(ctx, batch[0], err)
}

// insert adds letters and holds their orders, in one transaction.
func (s *Service) insert(ctx context.Context, batch []incoming, hold HoldFunc) error {
	var opened int
	err := s.db.Write(ctx, func(tx *gorm.DB) error {
		if err := lockLetters(tx); err != nil {
			return err
		}
		if err := catchUpSequence(tx); err != nil {
			return err
		}
		opened = 0 // Write may run this twice
		changed := false
		for chunk := range slices.Chunk(batch, rowsPerStatement) {
			added, err := insertLetters(tx, chunk)
			if err != nil {
				return err
			}
			count, err := joinAndHold(tx, added, hold)
			if err != nil {
				return err
			}
			opened, changed = opened+count, changed || len(added) > 0
		}
		if !changed {
			// All were stored before, but perhaps not yet on the standby. A commit that writes nothing would not wait
			// for it, and the records are about to be acknowledged.
			return database.AwaitStandby(tx)
		}
		return nil
	})
	if err == nil {
		s.metrics.stored.Add(float64(opened))
	}
	return err
}

// keepRefused stores as much as it can of a letter whose insert the database has refused.
func (s *Service) keepRefused(ctx context.Context, in incoming, refusal error) error {
	log := s.log.With("order_id", in.OrderID, "partition", in.Partition, "offset", in.Offset)
	batch := []incoming{in}

	// The database may have refused only the hold on the order. A letter without a hold is better than no letter.
	withoutHold := s.insert(ctx, batch, func(*gorm.DB, []string) error { return nil })
	if !database.Refused(withoutHold) {
		log.WarnContext(ctx, "the database refuses to hold the order of a dead letter", "error", refusal)
		return withoutHold
	}

	// Keep the bytes, from which restoreOrphans makes the letter later. If they are refused too, the error leaves the
	// record waiting on its topic, since nothing else would keep it.
	err := s.db.Write(ctx, func(tx *gorm.DB) error { return cmp.Or(insertRecords(tx, batch), database.AwaitStandby(tx)) })
	if err == nil {
		s.metrics.refused.Inc()
		log.ErrorContext(ctx, "the database refuses a dead letter's row: its bytes are kept, and become a letter at the first restart after that is mended",
			"error", withoutHold)
	}
	return err
}

// closeNewIfEnded closes the letters of a batch whose payment has already ended. It asks after the letters are
// committed. If it asked before, a payment could end between the answer and the commit, and its new letter would stay open.
func (s *Service) closeNewIfEnded(ctx context.Context, batch []incoming) error {
	for chunk := range slices.Chunk(batch, rowsPerStatement) {
		keys := make([]string, len(chunk))
		for i, in := range chunk {
			keys[i] = in.JoinKey
		}
		open, err := findUnclaimedByJoinKey(s.db.WithContext(ctx), s.now(), keys)
		if err != nil {
			return err
		}
		if err := s.closeIfEnded(ctx, open); err != nil {
			return err
		}
	}
	return nil
}
