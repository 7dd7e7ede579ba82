package deadletter

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
)

// A record can claim anything, so its values are cut to these limits before they reach a column. Then no record can
// make the database refuse a row, or make a sum overflow. The record's bytes are stored whole.
const (
	maxNameBytes  = 255
	maxCauseBytes = 64
	maxErrorBytes = 512
	maxAmount     = 1e12
)

// incoming is a letter that is not stored yet.
type incoming struct {
	letter
	encoded  string // its rawRecord, as JSON
	replayed string // the fingerprint of the letter whose replay it is, if any
}

// newIncoming makes an open letter from a record, its bytes as JSON, and what Work says about it.
func newIncoming(record *kgo.Record, encoded []byte, about Summary) incoming {
	headers := retrytopic.ParseHeaders(record.Headers)
	if err := kafkaclient.CheckReadable(record); err != nil && headers.Cause == "" { // the record on the dead-letter topic is itself too large
		headers.Cause, headers.Error = retrytopic.CauseTooLarge, err.Error()
	}
	l := letter{
		Fingerprint: fingerprint(record, encoded),
		Size:        len(encoded),
		State:       stateOpen,
		OrderID:     text.Clean(cmp.Or(about.ID, string(record.Key)), maxNameBytes),
		Unrelated:   RefusedOnSight(headers.Cause),
		Attempts:    headers.Attempts,
		Replays:     headers.Replays,
		Partition:   record.Partition,
		Offset:      record.Offset,
		OrderedAt:   millis.Of(about.CreatedAt),
		DeadAt:      deadAt(record, headers),
	}
	l.Cause, l.Error = causeOf(headers)
	l.InDoubt = (about.InDoubt || NeedsOperator(l.Cause)) && !l.Unrelated
	l.FromJob, l.FromTurn = turnOf(record.Headers)
	if currency, err := money.Currency(about.Currency); err == nil && about.Amount > 0 && about.Amount <= maxAmount {
		l.Amount, l.Currency = about.Amount, currency
	}
	if l.isOrder() {
		if about.ID != l.OrderID && text.Check(about.ID, maxNameBytes) == nil {
			l.ExactID = about.ID
		}
		l.JoinKey = orderKey(l)
	} else {
		l.JoinKey = refusedKey(l, record)
	}
	return incoming{l, string(encoded), text.Clean(string(retrytopic.Header(record.Headers, replayOfHeader)), maxNameBytes)}
}

// fingerprint is the same for every delivery of a record. Partition and offset alone are not enough, because a topic
// that is deleted and created again uses the same ones again.
//
// Fingerprints are stored. If this formula or the JSON of a rawRecord changed, a redelivered record would become a second letter.
func fingerprint(record *kgo.Record, encoded []byte) string {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%d/%d/%d/%s", record.Partition, record.Offset, record.Timestamp.UnixMilli(), encoded)
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// deadAt is when a record became a dead letter: at its last failure, or else at its timestamp, but never in the future.
func deadAt(record *kgo.Record, headers retrytopic.RetryHeaders) millis.Time {
	at := record.Timestamp
	if n := len(headers.History); n > 0 {
		at = headers.History[n-1].At
	}
	if !at.After(time.Unix(0, 0)) {
		return millis.Now()
	}
	return min(millis.Of(at), millis.Now())
}

func causeOf(headers retrytopic.RetryHeaders) (cause, description string) {
	return text.Clean(strings.ToLower(cmp.Or(headers.Cause, "unknown")), maxCauseBytes), text.Clean(headers.Error, maxErrorBytes)
}

// orderKey is the join key of an order's record. It is the same for all the records of one order.
func orderKey(l letter) string { return digest("order", l.workID(), l.Amount, l.Currency) }

// refusedKey is the join key of a record that was refused on sight. It is the same each time that one record is read
// and refused. Such a record may carry any order's id, so the key is made from its origin and its bytes instead.
func refusedKey(l letter, record *kgo.Record) string {
	origin := retrytopic.ParseHeaders(record.Headers).Origin
	if origin == "" { // it was written straight to the dead-letter topic
		return l.Fingerprint
	}
	return digest("refused", origin, l.Replays, sha256.Sum256(record.Key), sha256.Sum256(record.Value))
}

// digest is a short hash of a list of values. Digests are stored, so this formula must not change.
func digest(values ...any) string {
	hash := sha256.New()
	for _, value := range values {
		_, _ = fmt.Fprintf(hash, "%q,", fmt.Sprint(value))
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
