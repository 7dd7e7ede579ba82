package retry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
)

// Whatever a record claims is cut down to these before it reaches a column, so no record can make the database
// refuse a row or a sum overflow. Its bytes are kept whole.
const (
	maxNameBytes  = 255
	maxCauseBytes = 64
	maxErrorBytes = 512
	maxAmount     = 1e12
)

// rowsPerStatement keeps a statement within SQLite's limit on values.
const rowsPerStatement = 500

// arrival is a letter on its way into the store.
type arrival struct {
	letter
	encoded string
}

// takeIn stores a batch of messages from the dead-letter topic. It waits out any outage.
func (o *office) takeIn(ctx context.Context, batch []*message.Message) error {
	arrivals := make([]arrival, len(batch))
	var reading errgroup.Group
	for i, msg := range batch {
		reading.Go(func() (err error) {
			arrivals[i], err = o.read(ctx, msg)
			return err
		})
	}
	if err := reading.Wait(); err != nil {
		return err
	}
	return backoff.Retry(ctx, o.log, "store dead letters", func() error { return o.store(ctx, arrivals) })
}

func (o *office) read(ctx context.Context, msg *message.Message) (arrival, error) {
	raw, err := parseRecord(msg.Payload)
	if err != nil {
		return arrival{}, err
	}
	record := raw.kafka()
	record.Partition, _ = wmkafka.MessagePartitionFromCtx(msg.Context())
	record.Offset, _ = wmkafka.MessagePartitionOffsetFromCtx(msg.Context())
	record.Timestamp, _ = wmkafka.MessageTimestampFromCtx(msg.Context())

	var about deadletter.Summary
	err = backoff.Retry(ctx, o.log, "describe a dead letter", func() (err error) {
		about, err = o.describe(ctx, record)
		return err
	})
	a := newArrival(record, msg.Payload, about)
	a.DeadAt = min(a.DeadAt, o.now())
	return a, err
}

// describe survives a panic in Work: the record may be here because it causes one.
func (o *office) describe(ctx context.Context, record *kgo.Record) (about deadletter.Summary, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			o.log.ErrorContext(ctx, "describing a dead letter panicked", "panic", text.Clean(fmt.Sprint(cause), maxErrorBytes))
		}
	}()
	return o.work.Describe(ctx, record)
}

// fingerprint is the same for every delivery of a record. Partition and offset alone would not do: a topic that is
// created again uses them again.
func fingerprint(record *kgo.Record, encoded []byte) string {
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%d/%d/%d/%s", record.Partition, record.Offset, record.Timestamp.UnixMilli(), encoded)
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

func newArrival(record *kgo.Record, encoded []byte, about deadletter.Summary) arrival {
	trail := retrytopic.ParseHeaders(record.Headers)
	if err := kafkaclient.Unread(record); err != nil && trail.Cause == "" { // the record on the dead-letter topic is itself too large
		trail.Cause, trail.Error = retrytopic.CauseTooLarge, err.Error()
	}
	l := letter{
		Fingerprint: fingerprint(record, encoded),
		Size:        len(encoded),
		State:       stateOpen,
		OrderID:     text.Clean(cmp.Or(about.ID, string(record.Key)), maxNameBytes),
		Unrelated:   deadletter.RefusedOnSight(trail.Cause),
		Attempts:    trail.Attempts,
		Replays:     trail.Replays,
		Partition:   record.Partition,
		Offset:      record.Offset,
		OrderedAt:   millis.Of(about.CreatedAt),
		DeadAt:      millis.Now(),
	}
	l.Cause, l.Error = causeOf(trail)
	l.InDoubt = (about.InDoubt || needsPerson(l.Cause)) && !l.Unrelated
	l.FromJob, l.FromTurn = turnOf(record.Headers)
	if currency, err := money.Currency(about.Currency); err == nil && about.Amount > 0 && about.Amount <= maxAmount {
		l.Amount, l.Currency = about.Amount, currency
	}
	died := record.Timestamp
	if n := len(trail.History); n > 0 {
		died = trail.History[n-1].At
	}
	if died.After(time.Unix(0, 0)) {
		l.DeadAt = min(l.DeadAt, millis.Of(died))
	}
	if l.isOrder() {
		if about.ID != l.OrderID && text.Check(about.ID, maxNameBytes) == nil {
			l.ExactID = about.ID
		}
		l.JoinKey = orderKey(l)
	} else {
		l.JoinKey = refusedKey(l, record)
	}
	return arrival{l, string(encoded)}
}

func causeOf(trail retrytopic.RetryHeaders) (cause, description string) {
	return text.Clean(strings.ToLower(cmp.Or(trail.Cause, "unknown")), maxCauseBytes), text.Clean(trail.Error, maxErrorBytes)
}

// store adds the records that are not there yet, and holds their orders in the same transaction.
func (o *office) store(ctx context.Context, arrivals []arrival) error {
	if err := o.adopt(ctx); err != nil {
		return err
	}
	if err := o.storeApart(ctx, arrivals); err != nil {
		return err
	}
	return o.settleArrivals(ctx, arrivals)
}

// storeApart keeps a row that the database refuses, as for a shop's own constraint, from holding up the other letters.
func (o *office) storeApart(ctx context.Context, arrivals []arrival) error {
	err := o.storeTogether(ctx, arrivals, o.work.Hold)
	if !database.Refused(err) || len(arrivals) == 0 {
		return err
	}
	if half := len(arrivals) / 2; half > 0 {
		return errors.Join(o.storeApart(ctx, arrivals[:half]), o.storeApart(ctx, arrivals[half:]))
	}

	// The refused row may be the order's own, and a letter without its hold is better than none.
	a := arrivals[0]
	log := o.log.With("order_id", a.OrderID, "partition", a.Partition, "offset", a.Offset)
	refusal := o.storeTogether(ctx, arrivals, func(*gorm.DB, []string) error { return nil })
	if !database.Refused(refusal) {
		log.WarnContext(ctx, "the database refuses to hold the order of a dead letter", "error", err)
		return refusal
	}
	// If the bytes are refused too, the record waits on its topic, since nothing else would keep it.
	err = o.db.Write(ctx, func(tx *gorm.DB) error { return cmp.Or(insertBytes(tx, arrivals), database.AwaitStandby(tx)) })
	if err == nil {
		o.metrics.refused.Inc()
		log.ErrorContext(ctx, "the database refuses a dead letter's row: its bytes are kept, and become a letter at the first restart after that is mended",
			"error", refusal)
	}
	return err
}

func (o *office) storeTogether(ctx context.Context, arrivals []arrival, hold HoldFunc) error {
	var opened int
	err := o.db.Write(ctx, func(tx *gorm.DB) error {
		if err := lockLetters(tx); err != nil {
			return err
		}
		if err := catchUpSequence(tx); err != nil {
			return err
		}
		opened = 0
		changed := false
		for chunk := range slices.Chunk(arrivals, rowsPerStatement) {
			added, err := insert(tx, chunk)
			if err != nil {
				return err
			}
			count, err := admit(tx, added, hold)
			if err != nil {
				return err
			}
			opened, changed = opened+count, changed || len(added) > 0
		}
		if !changed {
			return database.AwaitStandby(tx)
		}
		return nil
	})
	if err == nil {
		o.metrics.stored.Add(float64(opened))
	}
	return err
}

// catchUpSequence moves the sequence of ids past the highest one, should the database have been moved without it.
// Otherwise each new letter would clash with an old one, or get a low id and pass for one that a dry run has shown.
// A user who may not move it gets the clash as a refused row: see storeApart.
func catchUpSequence(tx *gorm.DB) error {
	if tx.Name() != "postgres" {
		return nil
	}
	// A sequence shows no last value until it is first used after a restart. Drawing a value then tells where it is.
	return tx.Exec(`SELECT setval(name, highest)
		FROM (SELECT CAST(pg_get_serial_sequence('dead_letters', 'id') AS regclass) AS name, max(id) AS highest FROM dead_letters) AS ids
		WHERE CASE WHEN highest IS NOT NULL AND has_sequence_privilege(name, 'SELECT') AND has_sequence_privilege(name, 'UPDATE')
			THEN highest > coalesce(pg_sequence_last_value(name), nextval(name)) END`).Error
}

func insertBytes(tx *gorm.DB, arrivals []arrival) error {
	return tx.Exec(`INSERT INTO dead_letter_records (fingerprint, encoded)
		SELECT * FROM ? AS new WHERE true ON CONFLICT (fingerprint) DO NOTHING`, database.Rows(arrivals,
		database.Text("fingerprint", func(a arrival) string { return a.Fingerprint }),
		database.Text("encoded", func(a arrival) string { return a.encoded }),
	)).Error
}

// insert returns the rows that are new. Only a known fingerprint is passed over: any other conflict is an error.
func insert(tx *gorm.DB, arrivals []arrival) (added []letter, err error) {
	if err := insertBytes(tx, arrivals); err != nil {
		return nil, err
	}
	err = tx.Raw(`INSERT INTO dead_letters (fingerprint, state, order_id, cause, error, amount, currency, in_doubt, unrelated,
			attempts, replays, kafka_partition, kafka_offset, size, ordered_at, dead_at, from_job, from_turn, join_key, exact_id)
		SELECT * FROM ? AS new WHERE true ON CONFLICT (fingerprint) DO NOTHING
		RETURNING `+admitColumns, database.Rows(arrivals, letterColumns...)).Scan(&added).Error
	return added, err
}

// settleArrivals closes the letters of orders that have settled already. It asks after the commit, since a payment
// could settle, and close its earlier letter, between an answer and the commit.
func (o *office) settleArrivals(ctx context.Context, arrivals []arrival) error {
	for chunk := range slices.Chunk(arrivals, rowsPerStatement) {
		keys := make([]string, len(chunk))
		for i, a := range chunk {
			keys[i] = a.JoinKey
		}
		var open []letter
		if err := o.unclaimed(ctx).Where("join_key IN ?", keys).Find(&open).Error; err != nil {
			return err
		}
		if err := o.settleEnded(ctx, open); err != nil {
			return err
		}
	}
	return nil
}

var letterColumns = []database.Column[arrival]{
	database.Text("fingerprint", func(a arrival) string { return a.Fingerprint }),
	database.Text("state", func(a arrival) string { return a.State }),
	database.Text("order_id", func(a arrival) string { return a.OrderID }),
	database.Text("cause", func(a arrival) string { return a.Cause }),
	database.Text("error", func(a arrival) string { return a.Error }),
	database.Int64("amount", func(a arrival) int64 { return a.Amount }),
	database.Text("currency", func(a arrival) string { return a.Currency }),
	database.Bool("in_doubt", func(a arrival) bool { return a.InDoubt }),
	database.Bool("unrelated", func(a arrival) bool { return a.Unrelated }),
	database.Int64("attempts", func(a arrival) int64 { return int64(a.Attempts) }),
	database.Int64("replays", func(a arrival) int64 { return int64(a.Replays) }),
	database.Int64("kafka_partition", func(a arrival) int64 { return int64(a.Partition) }),
	database.Int64("kafka_offset", func(a arrival) int64 { return a.Offset }),
	database.Int64("size", func(a arrival) int64 { return int64(a.Size) }),
	database.Int64("ordered_at", func(a arrival) int64 { return int64(a.OrderedAt) }),
	database.Int64("dead_at", func(a arrival) int64 { return int64(a.DeadAt) }),
	database.Int64("from_job", func(a arrival) int64 { return a.FromJob }),
	database.Int64("from_turn", func(a arrival) int64 { return a.FromTurn }),
	database.Text("join_key", func(a arrival) string { return a.JoinKey }),
	database.Text("exact_id", func(a arrival) string { return a.ExactID }),
}
