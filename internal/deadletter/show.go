package deadletter

import (
	"context"
	"encoding/json"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
)

// maxJoinedShown bounds detail.Joined, since a rewind can repeat an order any number of times.
const maxJoinedShown = 50

// detail is all that is known of a letter.
type detail struct {
	letter
	Content      json.RawMessage `json:"content"` // null when the record cannot be decoded
	ContentError string          `json:"content_error,omitempty"`
	Record       rawRecord       `json:"record"`
	History      []failedAttempt `json:"history"`
	Actions      []action        `json:"actions"`
	Joined       []string        `json:"joined"`                        // the ids of the latest records that joined it
	CameBackAs   int64           `json:"came_back_as,string,omitempty"` // the letter in which its replay ended
	OnDiscard    string          `json:"on_discard,omitempty"`          // only while it is open, and if that can be told
}

type failedAttempt struct {
	Topic string      `json:"topic"`
	At    millis.Time `json:"at"`
	Cause string      `json:"cause"`
}

func (s *Service) show(ctx context.Context, id int64) (detail, error) {
	db := s.db.WithContext(ctx)
	d := detail{History: []failedAttempt{}}
	var err error
	if d.letter, err = findLetter(db, id); err != nil {
		return d, err
	}
	if d.Record, err = findRecord(db, d.letter); err != nil {
		return d, err
	}
	if d.Actions, err = findActions(db, id); err != nil {
		return d, err
	}
	if d.Joined, err = findJoinedIDs(db, id, maxJoinedShown); err != nil {
		return d, err
	}
	if d.CameBackAs, err = findCameBackAs(db, id); err != nil {
		return d, err
	}
	record := d.Record.kafka()
	for _, f := range retrytopic.ParseHeaders(record.Headers).History {
		d.History = append(d.History, failedAttempt{text.Clean(f.Topic, maxNameBytes), millis.Of(f.At), text.Clean(f.Cause, maxNameBytes)})
	}

	// Decoding the content needs the schema registry. If that is down, the rest is still worth showing.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	about, err := s.describe(ctx, record)
	if d.State == stateOpen {
		d.OnDiscard = onDiscard(d.letter, about, err == nil)
	}
	if err == nil {
		d.Content, err = json.Marshal(about.Content)
	}
	if err != nil {
		d.ContentError = text.Clean(err.Error(), maxErrorBytes)
	}
	return d, nil
}

// onDiscard says what a discard of an open letter would do. about counts only if Work could describe the record.
func onDiscard(l letter, about Summary, described bool) string {
	switch {
	case l.isNeverWork(), described && !about.Pending:
		return "touches_no_order"
	case described, l.isOrder():
		return "fails_order"
	default:
		return ""
	}
}
