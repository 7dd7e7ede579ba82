package retry

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/retrytopic"
)

// replay sends one letter to the first retry topic.
func (o *office) replay(ctx context.Context, id int64, who action) (letter, error) {
	l, err := findLetter(o.db.WithContext(ctx), id)
	if err != nil {
		return l, err
	}
	if l.State == stateOpen && !who.AllowOld && l.olderThan(o.replayCutoff()) {
		return l, fmt.Errorf("dead letter %d: %w (--max-replay-age is %s); a replay may charge it, so say allow_old (--allow-old) to go ahead",
			id, errTooOld, o.cfg.MaxReplayAge)
	}
	err = o.db.Write(ctx, func(tx *gorm.DB) error {
		sent, err := o.replayIn(tx, []int64{id}, who, 0)
		if err != nil {
			return err
		}
		if len(sent) == 0 {
			return taken(tx, id)
		}
		l = sent[0]
		return nil
	})
	if err == nil {
		o.replayed(1)
	}
	return l, err
}

func (o *office) replayCutoff() millis.Time { return o.now().Add(-o.cfg.MaxReplayAge) }

// replayIn closes those of the letters that nobody else has closed or claimed, lifts the holds on their orders, and
// puts their records in the outbox. All of that happens or none does, so a letter is replayed once. In a job, the
// letters take the turns from firstTurn on.
func (o *office) replayIn(tx *gorm.DB, ids []int64, who action, firstTurn int64) ([]letter, error) {
	who.Action, who.At, who.Result = actionReplay, o.now(), stateReplayed
	var sent []letter
	err := tx.Raw(`UPDATE dead_letters SET state = ?, closed_at = ?, claim = ''
		WHERE id IN ? AND state = ? AND claimed_until < ? RETURNING ?`,
		stateReplayed, who.At, ids, stateOpen, who.At, database.ColumnsOf(letter{})).Scan(&sent).Error
	if err != nil || len(sent) == 0 {
		return nil, err
	}
	if orders := workIDs(sent); len(orders) > 0 && !who.resend {
		if err := o.work.Release(tx, orders); err != nil {
			return nil, fmt.Errorf("release the orders of dead letters: %w", err)
		}
	}
	records, err := findRecords(tx, sent)
	if err != nil {
		return nil, err
	}

	events := make([]outbox.Event, len(sent))
	actions := make([]action, len(sent))
	for i, l := range sent {
		record := records[l.Fingerprint].kafka()
		headers := retrytopic.ReplayHeaders(record.Headers)
		if !who.resend {
			headers = withTurn(headers, who.JobID, firstTurn+int64(i))
		}
		events[i] = outbox.Event{Topic: o.replayTopic, Key: record.Key, Value: record.Value, Headers: headers}
		actions[i] = who
		actions[i].LetterID = l.ID
	}
	if err := o.outbox.Add(tx, events...); err != nil {
		return nil, err
	}
	return sent, tx.Create(&actions).Error
}

// replayed follows the commit of a transaction that called replayIn.
func (o *office) replayed(count int) {
	o.outbox.Wake()
	o.metrics.closed.WithLabelValues(stateReplayed).Add(float64(count))
}

// turnHeader marks a record as "job/turn" of a bulk replay, so that the job recognises it if it comes back.
const turnHeader = "replay-job"

func withTurn(headers []kgo.RecordHeader, job, turn int64) []kgo.RecordHeader {
	headers = slices.DeleteFunc(headers, func(h kgo.RecordHeader) bool { return h.Key == turnHeader })
	if job == 0 {
		return headers
	}
	return append(headers, kgo.RecordHeader{Key: turnHeader, Value: fmt.Appendf(nil, "%d/%d", job, turn)})
}

// turnOf gives zeros for a header that is missing or malformed.
func turnOf(headers []kgo.RecordHeader) (job, turn int64) {
	jobText, turnText, _ := strings.Cut(string(retrytopic.Header(headers, turnHeader)), "/")
	job, jobErr := strconv.ParseInt(jobText, 10, 64)
	turn, turnErr := strconv.ParseInt(turnText, 10, 64)
	if jobErr != nil || turnErr != nil || job < 1 || turn < 0 {
		return 0, 0
	}
	return job, turn
}
