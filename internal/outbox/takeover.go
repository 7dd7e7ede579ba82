package outbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"example.com/payonce/internal/database"
)

// takeOver finishes what the last relay left undone, and returns a sender.
//
// The order is lock, fence, stamp. A stamp succeeds only under the lock, so a
// relay that has a batch fenced before its successor did: its commit either
// lands before the successor reads the token, or never. A relay that wakes
// without the lock can still fence its successor, which then starts over, but
// it cannot stamp, and so has nothing to send.
func (r *relay) takeOver(ctx context.Context, session *database.Session) (*sender, error) {
	brief, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()

	table := lockedTable{session: session, name: r.outbox.table, postgres: r.outbox.db.Postgres()}
	if err := table.prepare(brief); err != nil {
		return nil, err
	}
	fenced, err := r.fence(brief)
	if err != nil {
		return nil, r.outbox.noteOutage(fmt.Errorf("fence the last relay: %w", err))
	}
	s := &sender{relay: r, table: table, kafka: fenced, limit: maxBatchRows}
	if err := s.catchUp(ctx); err != nil {
		fenced.Close()
		return nil, err
	}
	return s, nil
}

// catchUp reads the last token from Kafka and deletes its rows. This is what keeps an event
// from going out twice when a relay dies after Kafka's commit, or never hears how the commit went.
func (s *sender) catchUp(ctx context.Context) error {
	brief, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	position, err := s.kafka.Committed(brief, s.group, s.topic, 0)
	if err != nil {
		return fmt.Errorf("read the last token: %w", err)
	}
	if s.verify != nil {
		// The count is read first. A restore before this line is then seen by verify, and a later one by the next stamp.
		if err := s.table.startCounting(brief); err != nil {
			return err
		}
		if err := s.verify(brief); err != nil {
			return err
		}
	}
	metadata := position.Metadata
	if sent, ok := parseToken(metadata); ok {
		s.table.confirmed = position.Offset
		return s.table.delete(ctx, sent)
	}
	return s.deleteWhatArrived(ctx)
}

// deleteWhatArrived stands in for a token that Kafka does not have. Either no
// batch was ever committed, or the group's offsets expired or were deleted.
// Only the topics can tell which.
func (s *sender) deleteWhatArrived(ctx context.Context) error {
	stamps, err := s.table.stamps(ctx)
	if err != nil {
		return err
	}
	for _, stamp := range stamps {
		b, err := s.table.leftover(ctx, stamp)
		if err != nil {
			return err
		}
		switch arrived, err := b.arrived(ctx, s.cluster); {
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			// We may not read the topic. Waiting for that permission would hold up every event, so the batch is
			// sent again: a repeat is better than a loss.
			s.log.Warn("Kafka has no token for the last batch and does not let us read its topic, so its events may appear twice", "error", err)
		case err != nil:
			return err
		case arrived:
			s.log.Info("Kafka has no token for the last batch, but its topic has the events", "group", s.group, "events", len(b.rows))
			return s.table.delete(ctx, stamp)
		}
	}
	return nil
}
