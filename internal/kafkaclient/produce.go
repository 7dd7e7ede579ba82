package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// MaxRecordBytes bounds the key, value and headers of a record that we write.
// It is four times Kafka's default limit, so that a record which only just
// fitted its source topic, perhaps compressed, still fits with our headers.
const MaxRecordBytes = 4 << 20

// MaxBatchBytes leaves room for the framing around the largest record.
const MaxBatchBytes = MaxRecordBytes + 64<<10

// flushBytes keeps batches under Kafka's default limit, although the client
// is allowed larger ones for the sake of single large records.
const flushBytes = 900_000

// ErrNotWritten marks a transaction that failed because Kafka did not take all of its records.
var ErrNotWritten = errors.New("not all records were written")

// A RecordError is the failure of one record, which fails its transaction.
type RecordError struct {
	Index int // among the transaction's records
	Err   error

	record *kgo.Record
	batch  []int // the indexes of the records that were refused with it, itself first
}

func (e *RecordError) Error() string { return e.Err.Error() }
func (e *RecordError) Unwrap() error { return e.Err }

// Refused returns the record that kept a transaction from committing, if its topic will never take
// it. The Transactor can be used again.
//
// An error that would meet any record is an outage instead. Such are a missing right, too few
// replicas, and a timestamp out of the topic's range, since we stamp every record as we send it.
func Refused(err error) (*RecordError, bool) {
	failed, ok := errors.AsType[*RecordError](err)
	return failed, ok && errors.Is(err, ErrAborted) && blamesRecord(failed)
}

// TooLarge reports whether a record was refused for its size.
func TooLarge(err error) bool {
	return errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
}

func blamesRecord(err error) bool { return TooLarge(err) || errors.Is(err, kerr.InvalidRecord) }

// AlsoRefuses reports whether the refusal shows that another record would be refused too.
// Finding that out by trying would cost an aborted transaction for each.
func (e *RecordError) AlsoRefuses(other *kgo.Record) bool {
	return TooLarge(e) && other.Topic == e.record.Topic && RecordSize(other) >= RecordSize(e.record)
}

// commitSplitting commits, and tries again with smaller batches while Kafka refuses a batch of
// several records. Kafka does not say which of them is at fault, and perhaps only their sum is.
// So a record is blamed only once it has been refused alone.
func (t *Transactor) commitSplitting(ctx context.Context, records []*kgo.Record, offsets Offsets) error {
	startsBatch := map[int]bool{}
	for {
		err := t.commit(ctx, records, startsBatch, offsets)
		refused, ok := Refused(err)
		if !ok || len(refused.batch) == 1 {
			return err
		}
		if TooLarge(refused) {
			size := 0
			for _, i := range refused.batch {
				size += RecordSize(records[i])
			}
			t.batchBytes[refused.record.Topic] = size / 2
		} else {
			// The first goes alone, which ends the search at once if all are at fault.
			startsBatch[refused.batch[1]], startsBatch[refused.batch[len(refused.batch)/2]] = true, true
		}
	}
}

// produce sends the records in as few batches as their topics allow.
func (t *Transactor) produce(ctx context.Context, records []*kgo.Record, startsBatch map[int]bool) error {
	from, total, byTopic := 0, 0, map[string]int{}
	for i, r := range records {
		size := RecordSize(r)
		limit, limited := t.batchBytes[r.Topic]
		if i > from && (startsBatch[i] || total+size > flushBytes || limited && byTopic[r.Topic]+size > limit) {
			if err := t.flush(ctx, records[:i], from); err != nil {
				return err
			}
			from, total = i, 0
			clear(byTopic)
		}
		total += size
		byTopic[r.Topic] += size
	}
	return t.flush(ctx, records, from)
}

// flush sends the records from an index on. It checks every result, because the client would
// commit a transaction in which some failed.
func (t *Transactor) flush(ctx context.Context, records []*kgo.Record, from int) error {
	var mu sync.Mutex
	failures := map[*kgo.Record]error{}
	var checks sync.WaitGroup
	check := func(r *kgo.Record, err error) {
		defer checks.Done()
		if err != nil {
			mu.Lock()
			defer mu.Unlock()
			failures[r] = err
		}
	}
	checks.Add(len(records) - from)
	for _, r := range records[from:] {
		r.Context = ctx // the client would keep that of an earlier try, which has ended
		t.client.Produce(ctx, r, check)
	}
	if err := t.client.Flush(ctx); err != nil {
		return err
	}
	checks.Wait() // Flush does not wait for a record that the client refused on sight
	if len(failures) == 0 {
		return nil
	}

	// One refusal can make other records fail for that reason alone.
	first := slices.IndexFunc(records, func(r *kgo.Record) bool { return blamesRecord(failures[r]) })
	if first < 0 {
		first = slices.IndexFunc(records, func(r *kgo.Record) bool { return failures[r] != nil })
	}
	culprit := records[first]
	failed := &RecordError{Index: first, Err: fmt.Errorf("write to %s: %w", culprit.Topic, failures[culprit]), record: culprit}
	for i, r := range records {
		if r.Topic == culprit.Topic && r.Partition == culprit.Partition && blamesRecord(failures[r]) {
			failed.batch = append(failed.batch, i)
		}
	}
	return failed
}

// RecordSize is an upper bound on a record's size within a batch.
func RecordSize(r *kgo.Record) int {
	size := 32 + len(r.Key) + len(r.Value)
	for _, header := range r.Headers {
		size += 10 + len(header.Key) + len(header.Value)
	}
	return size
}
