package retrytopic

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/txkafka"
)

// keptWhenCut is the most of a key or a value that a dead letter shows if it cannot have them whole.
const keptWhenCut = 64 << 10

// maxHeaders leaves room for those that a replay adds.
const maxHeaders = kafkaclient.MaxReadHeaders - 16

// fits reports whether a record can be written, and then read again.
func fits(record *kgo.Record) bool {
	return kafkaclient.RecordSize(record) <= kafkaclient.MaxRecordBytes && len(record.Headers) <= maxHeaders
}

// SalvageFunc hears that a failed record becomes a dead letter with this cause, because a topic
// refused its copy. It may return a small key and value that stand for the same work, so that the
// letter can be replayed even if the record does not fit. It may be called again for the same
// record, and fails only for a passing fault.
type SalvageFunc func(ctx context.Context, record *kgo.Record, cause string) (key, value []byte, err error)

// fallbacks are what to write in place of a copy that its topic refuses.
func (f forwarder) fallbacks(ctx context.Context, refused *kgo.Record, refusal error) ([]*kgo.Record, error) {
	if !slices.Contains(f.chain.Topics()[1:], refused.Topic) {
		return nil, nil // a handler's own output, which no dead letter can stand for
	}
	retry := ParseHeaders(refused.Headers)
	if refused.Topic != f.chain.DeadLetters && (f.KeepCause == nil || !f.KeepCause(retry.Cause)) {
		retry.Cause = CauseRefused
		if kafkaclient.TooLarge(refusal) {
			retry.Cause = CauseTooLarge
		}
	}
	var key, value []byte
	if f.Salvage != nil {
		var err error
		if key, value, err = f.Salvage(ctx, refused, retry.Cause); err != nil {
			return nil, err
		}
	}
	if refused.Topic != f.chain.DeadLetters {
		f.Observer.Hop(f.chain.DeadLetters, retry.Cause)
	}
	f.Logger.WarnContext(ctx, "a topic refuses a failed record, which becomes a dead letter, cut down if need be",
		"origin", retry.Origin, "bytes", kafkaclient.RecordSize(refused), "error", refusal)
	return f.chain.letters(refused, retry, refusal, key, value), nil
}

// letters lists the dead letters that can stand for a refused copy, from the most complete to the
// least. If the work has a small key and value, the list ends with them: a topic that refuses even
// those is having an outage, and cutting further would only make a letter that cannot be replayed.
func (c Chain) letters(refused *kgo.Record, retry RetryHeaders, refusal error, smallKey, smallValue []byte) (letters []*kgo.Record) {
	reason := "refused it as invalid"
	if len(refused.Headers) > maxHeaders {
		reason = fmt.Sprintf("cannot take its %d headers", len(refused.Headers))
	} else if kafkaclient.TooLarge(refusal) {
		reason = fmt.Sprintf("cannot take its %d bytes", kafkaclient.RecordSize(refused))
	}
	add := func(key, value []byte, headers []kgo.RecordHeader, note string) {
		t := RetryHeaders{Attempts: retry.Attempts, Replays: retry.Replays, Cause: retry.Cause, Origin: retry.Origin, History: retry.History}
		t.Error = cleanError(fmt.Sprintf("%s %s%s. It failed with: %s", refused.Topic, reason, note, retry.Error))
		letter := &kgo.Record{Topic: c.DeadLetters, Key: key, Value: value, Headers: t.Apply(headers)}
		if fits(letter) {
			letters = append(letters, letter)
		}
	}

	if refused.Topic != c.DeadLetters {
		add(refused.Key, refused.Value, refused.Headers, "")
	}
	key := refused.Key
	if key == nil { // a compacted topic takes no record without a key
		if key = smallKey; key == nil {
			key = []byte(retry.Origin)
		}
		add(key, refused.Value, refused.Headers, "")
	}
	// Of the record's own headers, a part keeps only the UUID.
	var uuid []kgo.RecordHeader
	if value := Header(refused.Headers, txkafka.UUIDHeader); len(value) <= maxNameBytes {
		uuid = withHeader(nil, txkafka.UUIDHeader, string(value))
	}
	note := ", so this is only a part: the whole record stays at " + retry.Origin
	if smallValue != nil {
		add(smallKey, smallValue, uuid, note)
		return letters
	}
	for _, kept := range []int{keptWhenCut, 1 << 10} {
		add(cut(key, kept), cut(refused.Value, kept), uuid, note)
	}
	add(cut(key, maxNameBytes), nil, uuid, note) // a broker that checks values lets a missing one pass
	return letters
}

// cut copies, so that the rest can be freed.
func cut(b []byte, most int) []byte { return bytes.Clone(b[:min(len(b), most)]) }
