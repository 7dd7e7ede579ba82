package retrytopic

import (
	"bytes"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
)

// keptWhenCut is the most of a key or a value that a dead letter shows if it cannot have them whole.
const keptWhenCut = 64 << 10

// maxHeaders leaves room for those that a replay adds.
const maxHeaders = kafka.MaxReadHeaders - 16

// fits reports whether a record can be written, and then read again.
func fits(record *kgo.Record) bool {
	return kafka.RecordSize(record) <= kafka.MaxRecordBytes && len(record.Headers) <= maxHeaders
}

// SalvageFunc hears that a failed record becomes a dead letter with this cause, because a topic
// refused its copy. It may return a small key and value that stand for the same work, so that the
// letter can be replayed even if the record does not fit. It may be called again for the same
// record, and fails only for a passing fault.
type SalvageFunc func(ctx context.Context, record *kgo.Record, cause string) (key, value []byte, err error)

// fallbacks are what to write in place of a copy that its topic refuses.
func (c *Consumer) fallbacks(ctx context.Context, refused *kgo.Record, refusal error) ([]*kgo.Record, error) {
	trail := TrailOf(refused.Headers)
	if refused.Topic != c.policy.deadLetters && !RefusedOnSight(trail.Cause) {
		trail.Cause = CauseRefused
		if kafka.TooLarge(refusal) {
			trail.Cause = CauseTooLarge
		}
	}
	var key, value []byte
	if c.salvage != nil {
		var err error
		if key, value, err = c.salvage(ctx, refused, trail.Cause); err != nil {
			return nil, err
		}
	}
	if refused.Topic != c.policy.deadLetters {
		c.hops.WithLabelValues(c.policy.deadLetters, trail.Cause).Inc()
	}
	c.log.WarnContext(ctx, "a topic refuses a failed record, which becomes a dead letter, cut down if need be",
		"origin", trail.Origin, "bytes", kafka.RecordSize(refused), "error", refusal)
	return c.policy.letters(refused, trail, refusal, key, value), nil
}

// letters lists the dead letters that can stand for a refused copy, from the most complete to the
// least. If the work has a small key and value, the list ends with them: a topic that refuses even
// those is having an outage, and cutting further would only make a letter that cannot be replayed.
func (p policy) letters(refused *kgo.Record, trail Trail, refusal error, smallKey, smallValue []byte) (letters []*kgo.Record) {
	reason := "refused it as invalid"
	if len(refused.Headers) > maxHeaders {
		reason = fmt.Sprintf("cannot take its %d headers", len(refused.Headers))
	} else if kafka.TooLarge(refusal) {
		reason = fmt.Sprintf("cannot take its %d bytes", kafka.RecordSize(refused))
	}
	add := func(key, value []byte, headers []kgo.RecordHeader, note string) {
		t := Trail{Attempts: trail.Attempts, Replays: trail.Replays, Cause: trail.Cause, Origin: trail.Origin, History: trail.History}
		t.Error = cleanError(fmt.Sprintf("%s %s%s. It failed with: %s", refused.Topic, reason, note, trail.Error))
		letter := &kgo.Record{Topic: p.deadLetters, Key: key, Value: value, Headers: t.replace(headers)}
		if fits(letter) {
			letters = append(letters, letter)
		}
	}

	if refused.Topic != p.deadLetters {
		add(refused.Key, refused.Value, refused.Headers, "")
	}
	key := refused.Key
	if key == nil { // a compacted topic takes no record without a key
		if key = smallKey; key == nil {
			key = []byte(trail.Origin)
		}
		add(key, refused.Value, refused.Headers, "")
	}
	note := ", so this is only a part: the whole record stays at " + trail.Origin
	if smallValue != nil {
		add(smallKey, smallValue, nil, note)
		return letters
	}
	for _, kept := range []int{keptWhenCut, 1 << 10} {
		add(cut(key, kept), cut(refused.Value, kept), nil, note)
	}
	add(cut(key, maxNameBytes), nil, nil, note) // a broker that checks values lets a missing one pass
	return letters
}

// cut copies, so that the rest can be freed.
func cut(b []byte, most int) []byte { return bytes.Clone(b[:min(len(b), most)]) }
