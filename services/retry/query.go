package retry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
)

const stateAny = "all"

// filter chooses letters. An empty field matches all.
type filter struct {
	Cause   string      `json:"cause,omitempty"`
	OrderID string      `json:"order_id,omitempty"`
	Since   millis.Time `json:"since,omitzero"` // inclusive
	Until   millis.Time `json:"until,omitzero"` // exclusive
	InDoubt *bool       `json:"in_doubt,omitempty"`
}

// letters starts a query for the letters in a state that match f.
func letters(db *gorm.DB, state string, f filter) *gorm.DB {
	q := db.Model(&letter{})
	if state == stateAny {
		q = q.Where("state <> ?", stateJoined)
	} else {
		q = q.Where("state = ?", state)
	}
	if f.Cause != "" {
		q = q.Where("cause = ?", f.Cause)
	}
	if f.OrderID != "" {
		q = q.Where("order_id = ?", f.OrderID)
	}
	if f.Since != 0 {
		q = q.Where("dead_at >= ?", f.Since)
	}
	if f.Until != 0 {
		q = q.Where("dead_at < ?", f.Until)
	}
	if f.InDoubt != nil {
		q = q.Where("in_doubt = ?", *f.InDoubt)
	}
	return q
}

type page struct {
	Items []letter `json:"items"`
	Next  *int64   `json:"next,string"` // null on the last page
}

// list gives the newest letters first, starting below the id after, if that is not 0.
func (o *office) list(ctx context.Context, state string, f filter, after int64, limit int) (page, error) {
	q := letters(o.db.WithContext(ctx), state, f)
	if after != 0 {
		q = q.Where("id < ?", after)
	}
	p := page{Items: []letter{}}
	if err := q.Order("id DESC").Limit(limit + 1).Find(&p.Items).Error; err != nil {
		return p, fmt.Errorf("list dead letters: %w", err)
	}
	if len(p.Items) > limit {
		p.Items = p.Items[:limit]
		p.Next = &p.Items[limit-1].ID
	}
	return p, nil
}

func findLetter(db *gorm.DB, id int64) (letter, error) {
	var l letter
	err := db.Take(&l, id).Error
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return l, fmt.Errorf("dead letter %d: %w", id, errNotFound)
	}
	return l, err
}

// findRecords gives the bytes of every one of the letters, by fingerprint.
func findRecords(db *gorm.DB, of []letter) (map[string]rawRecord, error) {
	fingerprints := make([]string, len(of))
	for i, l := range of {
		fingerprints[i] = l.Fingerprint
	}
	var rows []storedRecord
	if err := db.Find(&rows, "fingerprint IN ?", fingerprints).Error; err != nil {
		return nil, fmt.Errorf("load the bytes of dead letters: %w", err)
	}
	if len(rows) != len(of) {
		return nil, fmt.Errorf("%w: dead_letter_records has the bytes of only %d of %d dead letters", database.ErrBadRow, len(rows), len(of))
	}
	records := make(map[string]rawRecord, len(rows))
	for _, row := range rows {
		var err error
		if records[row.Fingerprint], err = parseRecord([]byte(row.Encoded)); err != nil {
			return nil, err
		}
	}
	return records, nil
}

func findRecord(db *gorm.DB, l letter) (rawRecord, error) {
	records, err := findRecords(db, []letter{l})
	return records[l.Fingerprint], err
}

// detail is all that is known of a letter.
type detail struct {
	letter
	Content      json.RawMessage `json:"content"` // null when the record cannot be decoded
	ContentError string          `json:"content_error,omitempty"`
	Record       rawRecord       `json:"record"`
	History      []failure       `json:"history"`
	Actions      []action        `json:"actions"`
	Joined       []string        `json:"joined"` // the ids of the latest records that joined it
}

type failure struct {
	Topic string      `json:"topic"`
	At    millis.Time `json:"at"`
	Cause string      `json:"cause"`
}

func (o *office) show(ctx context.Context, id int64) (detail, error) {
	db := o.db.WithContext(ctx)
	d := detail{History: []failure{}, Actions: []action{}}
	var err error
	if d.letter, err = findLetter(db, id); err != nil {
		return d, err
	}
	if d.Record, err = findRecord(db, d.letter); err != nil {
		return d, err
	}
	if err := db.Where("letter_id = ?", id).Order("id").Find(&d.Actions).Error; err != nil {
		return d, fmt.Errorf("load the actions on dead letter %d: %w", id, err)
	}
	err = db.Model(&letter{}).Where("joined_to = ? AND joined_to <> 0", id).Order("id DESC").Limit(defaultPageSize).Pluck("id", &d.Joined).Error
	if err != nil {
		return d, fmt.Errorf("load the records that joined dead letter %d: %w", id, err)
	}
	record := d.Record.kafka()
	for _, f := range retrytopic.ParseHeaders(record.Headers).History {
		d.History = append(d.History, failure{text.Clean(f.Topic, maxNameBytes), millis.Of(f.At), text.Clean(f.Cause, maxNameBytes)})
	}

	// The rest is worth showing even while the registry is away.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	summary, err := o.describe(ctx, record)
	if err == nil {
		d.Content, err = json.Marshal(summary.Content)
	}
	if err != nil {
		d.ContentError = text.Clean(err.Error(), maxErrorBytes)
	}
	return d, nil
}
