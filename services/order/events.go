package order

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/time/rate"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/txkafka"
)

// schemaPatience is how long events wait for a schema that a working registry does not give us.
const schemaPatience = 10 * time.Minute

var knownEvents = []schemas.EventType{
	schemas.EventPhaseChanged, schemas.EventRefundChanged, schemas.EventRestated,
	schemas.EventDisputeOpened, schemas.EventDisputeChanged, schemas.EventDisputeClosed,
}

// paymentEvents gives orders their phase, refunds and dispute status from the payment-events topic.
type paymentEvents struct {
	codec   *schemas.Codec[schemas.PaymentEvent]
	monitor *recovery.Monitor
	log     *slog.Logger
	metrics *metrics
	writes  *database.Batcher[schemas.PaymentEvent, struct{}]

	withheld   streak
	skippedLog rate.Sometimes
}

func newPaymentEvents(db *database.DB, codec *schemas.Codec[schemas.PaymentEvent], monitor *recovery.Monitor, log *slog.Logger, m *metrics) *paymentEvents {
	return &paymentEvents{
		codec: codec, monitor: monitor, log: log, metrics: m, skippedLog: rate.Sometimes{Interval: 10 * time.Second},
		writes: database.NewBatcher(db, applyEvents, database.BatcherOptions[schemas.PaymentEvent]{
			Key: func(e schemas.PaymentEvent) string { return e.OrderID }, AfterCommit: monitor.Wrote,
		}),
	}
}

// handle returns an error while the database or the registry is away, and the record then comes again.
func (p *paymentEvents) handle(msg *message.Message) ([]*message.Message, error) {
	ctx, record := msg.Context(), txkafka.RecordOf(msg)
	if err := p.monitor.Wait(ctx); err != nil {
		return nil, err
	}
	event, err := p.codec.Decode(ctx, record.Value, retrytopic.Header(record.Headers, schemas.SchemaIDHeader))
	if err != nil && p.mayDecodeLater(err) {
		return nil, err
	}
	if err == nil {
		event, err = cleanEvent(event)
	}
	if err != nil {
		p.metrics.skippedEvents.Inc()
		p.skippedLog.Do(func() {
			p.log.ErrorContext(ctx, "a payment event cannot be read, and is skipped",
				"topic", record.Topic, "partition", record.Partition, "offset", record.Offset, "error", err)
		})
		return nil, nil
	}
	if slices.Contains(knownEvents, event.Type) {
		_, err = p.writes.Do(ctx, event)
	}
	return nil, err
}

// mayDecodeLater gives a registry that lags behind its leader time to catch up. All records share that
// time, so a flood of them with a schema that never comes holds the others up only once.
func (p *paymentEvents) mayDecodeLater(err error) bool {
	if errors.Is(err, schemas.ErrWithheld) {
		return p.withheld.extend(time.Now()) < schemaPatience
	}
	return !schemas.IsRecordFault(err)
}

// A streak is a run of failures with no pause as long as schemaPatience.
type streak struct {
	mu          sync.Mutex
	first, last time.Time
}

// extend notes a failure, and returns how long the streak has lasted.
func (s *streak) extend(now time.Time) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.last) >= schemaPatience {
		s.first = now
	}
	s.last = now
	return now.Sub(s.first)
}

// cleanEvent bounds what is stored of an event, so that the database refuses none.
func cleanEvent(e schemas.PaymentEvent) (schemas.PaymentEvent, error) {
	for _, amount := range []int64{e.Amount, e.AmountCaptured, e.AmountRefunded, e.RefundAmount} {
		if amount < 0 || amount > maxAmount {
			return e, errors.New("it has an amount that no order can have")
		}
	}
	if e.Phase == schemas.PhaseScheduled {
		return e, errors.New("its phase is scheduled, which would send the order again")
	}
	for _, field := range []*string{
		&e.OrderID, &e.ProviderRef, (*string)(&e.Phase), &e.DisputeStatus,
		&e.RefundID, (*string)(&e.RefundStatus), &e.RefundFailureCode, &e.RefundProviderRef,
	} {
		*field = text.Clean(*field, maxTextBytes)
	}
	if year := e.OccurredAt.Year(); year < 1970 || year > 9999 {
		e.OccurredAt = time.Now()
	}
	return e, nil
}
