package order

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/time/rate"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/text"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/txkafka"
)

// results gives orders their final status from the payments topic.
type results struct {
	db      *database.DB
	codec   *schemas.Codec[schemas.PaymentCompleted]
	log     *slog.Logger
	metrics *metrics
	writes  *database.Batcher[verdict, completion]
	keeps   *database.Batcher[keptResult, struct{}]

	undecodedLog rate.Sometimes // a missing schema fails every result
}

type verdict struct {
	orderID     string
	status      status
	failureCode string
}

// A completion is what recording a verdict did.
type completion struct {
	applied bool          // the order is ours, and was pending
	took    time.Duration // since it was accepted
}

func newResults(db *database.DB, codec *schemas.Codec[schemas.PaymentCompleted], log *slog.Logger, m *metrics) *results {
	return &results{
		db: db, codec: codec, log: log, metrics: m, undecodedLog: rate.Sometimes{Interval: 10 * time.Second},
		writes: database.NewBatcher(db, complete, database.BatcherOptions[verdict]{
			Key: func(v verdict) string { return v.orderID },
		}),
		keeps: database.NewBatcher(db, insertKept, database.BatcherOptions[keptResult]{
			Key: func(k keptResult) string { return k.orderID },
		}),
	}
}

// handle returns an error only while the database is away. The record then
// comes again, so no result is skipped because of an outage.
func (r *results) handle(msg *message.Message) ([]*message.Message, error) {
	record := txkafka.RecordOf(msg)
	ctx := tracing.WithTraceParent(msg.Context(), string(retrytopic.Header(record.Headers, tracing.Header)))
	ctx, span := tracing.StartSpan(ctx, "record payment result")
	defer span.End()

	schemaHeader := retrytopic.Header(record.Headers, schemas.SchemaIDHeader)
	result, decodeErr := r.codec.Decode(ctx, record.Value, schemaHeader)
	if decodeErr != nil {
		if !plainJunk(string(record.Key), decodeErr) {
			if err := r.keep(ctx, record.Key, record.Value, schemaHeader); err != nil {
				return nil, err
			}
		}
		if schemas.OneRecord(decodeErr) {
			r.metrics.undecodableResults.Inc()
		}
		r.undecodedLog.Do(func() {
			r.log.ErrorContext(ctx, "a payment result cannot be decoded; if its order is pending, it is kept and tried again",
				"topic", record.Topic, "partition", record.Partition, "offset", record.Offset, "error", decodeErr)
		})
		return nil, nil
	}

	v := verdictOf(result)
	done, err := r.writes.Do(ctx, v)
	if err != nil {
		return nil, err
	}
	if done.applied {
		r.metrics.completed(v.status, done.took)
	} else {
		// Other producers write to the orders topic too, and records can come twice.
		r.metrics.ignoredResults.Inc()
	}
	return nil, nil
}

// verdictOf bounds the result's text, so that the database refuses no verdict.
func verdictOf(result schemas.PaymentCompleted) verdict {
	id := result.OrderID
	if len(id) > maxTextBytes {
		id = "" // too long to be one of ours
	}
	if result.Status == schemas.StatusPaid {
		return verdict{orderID: id, status: paid}
	}
	return verdict{orderID: id, status: failed, failureCode: text.Clean(result.FailureCode, maxTextBytes)}
}

// complete applies verdicts to those of their orders that are still pending.
func complete(tx *gorm.DB, verdicts []verdict) ([]completion, error) {
	now := time.Now().UTC().Truncate(time.Millisecond)
	// The guard is a column rather than the constant 'pending', for which
	// a planner that last saw few pending orders would scan a whole sudden backlog.
	query := tx.Raw(`
		UPDATE orders SET status = verdict.status, failure_code = verdict.failure_code, completed_at = ?
		FROM ? AS verdict
		WHERE orders.id = verdict.id AND orders.status = verdict.previous
		RETURNING orders.id, orders.created_at`,
		now, database.Rows(verdicts,
			database.Text("id", func(v verdict) string { return v.orderID }),
			database.Text("previous", func(verdict) string { return string(pending) }),
			database.Text("status", func(v verdict) string { return string(v.status) }),
			database.Text("failure_code", func(v verdict) string { return v.failureCode }),
		))
	byID := make(map[string]completion, len(verdicts))
	var id string
	var created time.Time
	err := database.Each(query, func() { byID[id] = completion{applied: true, took: max(now.Sub(created), 0)} }, &id, &created)
	if err != nil {
		return nil, fmt.Errorf("complete orders: %w", err)
	}
	if len(byID) == 0 {
		return nil, database.AwaitStandby(tx)
	}

	completions := make([]completion, len(verdicts))
	totals := map[status]int{}
	for i, v := range verdicts {
		if completions[i] = byID[v.orderID]; completions[i].applied {
			totals[v.status]++
		}
	}
	err = tx.Exec(`UPDATE order_totals SET paid = paid + ?, failed = failed + ?`, totals[paid], totals[failed]).Error
	if err != nil {
		return nil, fmt.Errorf("update the order totals: %w", err)
	}
	return completions, nil
}
