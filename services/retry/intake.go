package retry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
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
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/retrytopic"
	"example.com/payonce/internal/text"
)

// Whatever a record claims is cut down to these before it reaches a column, so no record can make the database
// refuse a row or a sum overflow. Its bytes are kept whole.
const (
	maxNameBytes  = 255
	maxCauseBytes = 64
	maxErrorBytes = 512
	maxAmount     = 1e12
)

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

	var about retrytopic.Summary
	err = backoff.Retry(ctx, o.log, "describe a dead letter", func() (err error) {
		about, err = o.describe(ctx, record)
		return err
	})
	return newArrival(record, msg.Payload, about), err
}

// describe survives a panic in Work: the record may be here because it causes one.
func (o *office) describe(ctx context.Context, record *kgo.Record) (about retrytopic.Summary, err error) {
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

func newArrival(record *kgo.Record, encoded []byte, about retrytopic.Summary) arrival {
	trail := retrytopic.TrailOf(record.Headers)
	l := letter{
		Fingerprint: fingerprint(record, encoded),
		Size:        len(encoded),
		State:       stateOpen,
		OrderID:     text.Clean(cmp.Or(about.ID, string(record.Key)), maxNameBytes),
		Cause:       text.Clean(strings.ToLower(cmp.Or(trail.Cause, "unknown")), maxCauseBytes),
		Error:       text.Clean(trail.Error, maxErrorBytes),
		Unrelated:   retrytopic.RefusedOnSight(trail.Cause),
		Attempts:    trail.Attempts,
		Replays:     trail.Replays,
		Partition:   record.Partition,
		Offset:      record.Offset,
		OrderedAt:   instantOf(about.CreatedAt),
		DeadAt:      now(),
	}
	l.InDoubt = about.InDoubt && !l.Unrelated
	l.FromJob, l.FromTurn = turnOf(record.Headers)
	if currency, err := money.Currency(about.Currency); err == nil && about.Amount > 0 && about.Amount <= maxAmount {
		l.Amount, l.Currency = about.Amount, currency
	}
	died := record.Timestamp
	if n := len(trail.History); n > 0 {
		died = trail.History[n-1].At
	}
	if died.After(time.Unix(0, 0)) {
		l.DeadAt = min(l.DeadAt, instantOf(died))
	}
	return arrival{l, string(encoded)}
}

// store adds the letters that are not there yet.
func (o *office) store(ctx context.Context, arrivals []arrival) error {
	var stored int64
	err := o.db.Write(ctx, func(tx *gorm.DB) error {
		stored = 0
		for chunk := range slices.Chunk(arrivals, 500) { // within SQLite's limit on values
			err := tx.Exec(`INSERT INTO dead_letter_records (fingerprint, encoded)
				SELECT * FROM ? AS new WHERE true ON CONFLICT DO NOTHING`, database.Rows(chunk,
				database.Text("fingerprint", func(a arrival) string { return a.Fingerprint }),
				database.Text("encoded", func(a arrival) string { return a.encoded }),
			)).Error
			if err != nil {
				return err
			}
			added := tx.Exec(`INSERT INTO dead_letters (fingerprint, state, order_id, cause, error, amount, currency, in_doubt,
					unrelated, attempts, replays, kafka_partition, kafka_offset, size, ordered_at, dead_at, from_job, from_turn)
				SELECT * FROM ? AS new WHERE true ON CONFLICT DO NOTHING`, database.Rows(chunk, letterColumns...))
			if added.Error != nil {
				return added.Error
			}
			stored += added.RowsAffected
		}
		if stored == 0 {
			return database.AwaitStandby(tx)
		}
		return nil
	})
	if err == nil {
		o.metrics.stored.Add(float64(stored))
	}
	return err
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
}
