package deadletter

import (
	"context"
	"fmt"

	"gorm.io/gorm"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/retrytopic"
)

// replay sends one letter to the first retry topic.
func (s *Service) replay(ctx context.Context, id int64, act action) (letter, error) {
	l, err := findLetter(s.db.WithContext(ctx), id)
	if err != nil {
		return l, err
	}
	if l.State == stateOpen && !act.AllowOld && l.olderThan(s.replayCutoff()) {
		return l, fmt.Errorf("dead letter %d: %w (--max-replay-age is %s); a replay may charge it, so say allow_old (--allow-old) to go ahead",
			id, errTooOld, s.cfg.MaxReplayAge)
	}
	err = s.db.Write(ctx, func(tx *gorm.DB) error {
		const noTurn = 0 // only a job numbers its replays
		sent, err := s.queueReplays(tx, []int64{id}, act, noTurn)
		if err != nil {
			return err
		}
		if len(sent) == 0 {
			return whyUnchanged(tx, id)
		}
		l, act.Action, act.At = sent[0], actionReplay, sent[0].ClosedAt
		return logAction(tx, l, act, "")
	})
	if err == nil {
		s.afterReplays(1)
	}
	return l, err
}

// replayCutoff is the time before which an order is too old to be replayed without allow_old.
func (s *Service) replayCutoff() millis.Time { return s.now().Add(-s.cfg.MaxReplayAge) }

// queueReplays closes letters, releases their orders and adds their records to the outbox. All three happen in tx, so
// a letter is replayed once. It skips a letter that somebody else has closed or claimed, and returns the others.
//
// In a job, the replays are numbered from firstTurn on: see turnHeader.
func (s *Service) queueReplays(tx *gorm.DB, ids []int64, act action, firstTurn int64) ([]letter, error) {
	act.Action, act.At, act.Result = actionReplay, s.now(), stateReplayed
	sent, err := markReplayed(tx, ids, act.At)
	if err != nil || len(sent) == 0 {
		return nil, err
	}
	if orders := workIDs(sent); len(orders) > 0 && !act.deferred {
		if err := s.work.Release(tx, orders); err != nil {
			return nil, fmt.Errorf("release the orders of dead letters: %w", err)
		}
	}
	records, err := findRecords(tx, sent)
	if err != nil {
		return nil, err
	}

	firstRetryTopic := s.relay.Topic
	events := make([]outbox.Event, len(sent))
	actions := make([]action, len(sent))
	for i, l := range sent {
		record := records[l.Fingerprint].kafka()
		headers := retrytopic.ReplayHeaders(record.Headers)
		if l.DeadAt.Time().Before(s.monitor.Recovered()) { // the database may have lost an earlier replay of this letter
			headers = recovery.MarkResent(headers)
		}
		if !act.deferred {
			headers = withTurn(withReplayOf(headers, l), act.JobID, firstTurn+int64(i))
		}
		events[i] = outbox.Event{Topic: firstRetryTopic, Key: record.Key, Value: record.Value, Headers: headers}
		actions[i] = act
		actions[i].LetterID = l.ID
	}
	if err := s.outbox.Add(tx, events...); err != nil {
		return nil, err
	}
	return sent, insertActions(tx, actions)
}

// afterReplays is called once a transaction that called queueReplays has committed.
func (s *Service) afterReplays(count int) {
	s.outbox.Wake()
	s.metrics.closed.WithLabelValues(stateReplayed).Add(float64(count))
}
