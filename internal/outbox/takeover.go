package outbox

import (
	"context"
	"fmt"

	"example.com/payonce/internal/database"
)

// takeOver settles what the last relay left undone, and returns a sender.
//
// The order is lock, fence, stamp. A stamp succeeds only under the lock, so a
// relay that has a batch fenced before its successor did: its commit either
// lands before the successor reads the token, or never. A relay that wakes
// without the lock can still fence its successor, which then starts over, but
// it cannot stamp, and so has nothing to send.
func (r *relay) takeOver(ctx context.Context, session *database.Session) (*sender, error) {
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()

	table := lockedTable{session: session, name: r.outbox.table, postgres: r.outbox.db.Postgres()}
	if err := table.prepare(ctx); err != nil {
		return nil, err
	}
	fenced, err := r.fence(ctx)
	if err != nil {
		return nil, fmt.Errorf("fence the last relay: %w", err)
	}
	s := &sender{relay: r, table: table, kafka: fenced, limit: maxBatchRows}
	if err := s.deleteAlreadySent(ctx); err != nil {
		fenced.Close()
		return nil, err
	}
	return s, nil
}

// deleteAlreadySent reads the last token from Kafka and deletes its rows. This
// is what keeps an event from going out twice when a relay dies after Kafka's
// commit, or never hears how the commit went.
func (s *sender) deleteAlreadySent(ctx context.Context) error {
	metadata, err := s.kafka.Committed(ctx, s.group, s.topic, 0)
	if err != nil {
		return fmt.Errorf("read the last token: %w", err)
	}
	if sent, ok := parseToken(metadata); ok {
		return s.table.delete(ctx, sent)
	}

	// Either no batch was ever committed, or Kafka has forgotten. Nothing tells
	// which, and a repeated event is better than a lost one.
	stamped, err := s.table.headIsStamped(ctx)
	if stamped {
		s.log.Warn("Kafka has no token for a batch that was under way, so it is sent again; "+
			"if the group's offsets expired or were reset, its events may appear twice", "group", s.group)
	}
	return err
}
