package order

import (
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/txkafka"
)

// results gives orders their final status from the payments topic.
type results struct {
	db      *database.DB
	codec   *schemas.Codec[schemas.PaymentCompleted]
	monitor *recovery.Monitor
	log     *slog.Logger
	metrics *metrics
	writes  *database.Batcher[outcome, completion]
	keeps   *database.Batcher[keptResult, struct{}]

	undecodedLog rate.Sometimes // a missing schema fails every result
}

func newResults(db *database.DB, codec *schemas.Codec[schemas.PaymentCompleted], monitor *recovery.Monitor, log *slog.Logger, m *metrics) *results {
	return &results{
		db: db, codec: codec, monitor: monitor, log: log, metrics: m, undecodedLog: rate.Sometimes{Interval: 10 * time.Second},
		writes: database.NewBatcher(db, complete, database.BatcherOptions[outcome]{
			Key: func(o outcome) string { return o.orderID }, OneStatement: db.Postgres(), AfterCommit: monitor.Wrote,
		}),
		keeps: database.NewBatcher(db, insertKept, database.BatcherOptions[keptResult]{
			Key: func(k keptResult) string { return k.orderID }, AfterCommit: monitor.Wrote,
		}),
	}
}

// handle returns an error only while the database is away, or has lost state. The
// record then comes again, so no result is skipped because of an outage.
func (r *results) handle(msg *message.Message) ([]*message.Message, error) {
	if err := r.monitor.Wait(msg.Context()); err != nil {
		return nil, err
	}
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
		if schemas.IsRecordFault(decodeErr) {
			r.metrics.undecodableResults.Inc()
		}
		r.undecodedLog.Do(func() {
			r.log.ErrorContext(ctx, "a payment result cannot be decoded; if its order is pending, it is kept and tried again",
				"topic", record.Topic, "partition", record.Partition, "offset", record.Offset, "error", decodeErr)
		})
		return nil, nil
	}

	v := outcomeOf(result)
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
