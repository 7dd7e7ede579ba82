package order

import (
	"fmt"
	"maps"
	"net/http"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/schemas"
)

// Cancel, capture and refund each have a file. This one has what they share: under the order's row lock, a request
// is checked and stored, and its command goes into the outbox. The payment service carries it out later.

// maxOperationBatch bounds the refunds that one transaction holds in memory.
const maxOperationBatch = 128

// An operation decides on one request, given the order and its refunds. It does no I/O, and refuses with a *httpserve.Problem.
type operation func(o order, refunds []refund) (decision, error)

// A decision is what an operation has made of a request.
type decision struct {
	answer   any
	repeated bool // nothing new was stored
	// command is sent if it has a type. A repeated request that is still outstanding has one too, in case the first was lost.
	command schemas.PaymentCommand
	refusal error
}

type operationCall struct {
	orderID, traceParent string
	who                  actor
	decide               operation
}

func newOperations(db *database.DB, publisher *publisher) *database.Batcher[operationCall, decision] {
	write := func(tx *gorm.DB, calls []operationCall) ([]decision, error) {
		locked, err := lockOrders(tx, calls)
		if err != nil {
			return nil, err
		}
		refunds, err := refundsOf(tx, slices.Collect(maps.Keys(locked)))
		if err != nil {
			return nil, err
		}
		decisions, commands := make([]decision, len(calls)), make([]outbox.Event, 0, len(calls))
		for i, call := range calls {
			o, found := locked[call.orderID]
			if !found {
				decisions[i].refusal = noSuchOrder
				continue
			}
			d, refusal := call.decide(o, refunds[o.ID])
			if d.refusal = refusal; d.command.Type != "" {
				command, err := publisher.commandFor(tracedOrder{o, call.traceParent}, d.command)
				if err != nil {
					return nil, err
				}
				commands = append(commands, command)
			}
			if entry, needed := call.who.entryFor(o, d); needed {
				if err := activityLog.Add(tx, entry); err != nil {
					return nil, err
				}
			}
			decisions[i] = d
		}
		if err := storeRequests(tx, decisions); err != nil {
			return nil, err
		}
		return decisions, publisher.outbox.Add(tx, commands...)
	}
	return database.NewBatcher(db, write, database.BatcherOptions[operationCall]{
		Key: func(call operationCall) string { return call.orderID }, AfterCommit: publisher.outbox.Wake, MaxSize: maxOperationBatch,
	})
}

// storeRequests stores the answers of the requests that are new: an order with its cancel or capture, or a refund.
func storeRequests(tx *gorm.DB, decisions []decision) error {
	var orders []order
	var refunds []refund
	for _, d := range decisions {
		if d.repeated {
			continue
		}
		switch answer := d.answer.(type) {
		case order:
			orders = append(orders, answer)
		case refund:
			refunds = append(refunds, answer)
		}
	}
	if len(orders) > 0 {
		err := tx.Exec(`UPDATE orders SET cancel_requested = asked.cancel, capture_amount = asked.capture FROM ? AS asked WHERE orders.id = asked.id`,
			database.Rows(orders,
				database.Text("id", func(o order) string { return o.ID }),
				database.Bool("cancel", func(o order) bool { return o.CancelRequested }),
				database.Int64("capture", func(o order) int64 { return o.captureAmount }),
			)).Error
		if err != nil {
			return fmt.Errorf("store cancels and captures: %w", err)
		}
	}
	return insertRefunds(tx, refunds)
}

// lockOrders reads the calls' orders, which no other transaction can change until this one ends.
//
// It locks with an update that changes nothing. Unlike SELECT FOR UPDATE, that makes a recovery wait for this
// transaction, and makes the commit wait for a standby even when the request turns out to be a repeat.
func lockOrders(tx *gorm.DB, calls []operationCall) (map[string]order, error) {
	ids := make([]string, len(calls))
	for i, call := range calls {
		ids[i] = call.orderID
	}
	lock := tx.Exec(`UPDATE orders SET capture_amount = capture_amount FROM ? AS asked WHERE orders.id = asked.value AND `+recovery.NoAlarmSQL, values(ids))
	if lock.Error != nil {
		return nil, fmt.Errorf("lock the orders: %w", lock.Error)
	}
	// During an alarm, an order that is missing may be one that the recovery will put back.
	noAlarm := lock.RowsAffected > 0
	if !noAlarm {
		if err := tx.Raw(`SELECT ` + recovery.NoAlarmSQL).Scan(&noAlarm).Error; err != nil {
			return nil, fmt.Errorf("look for an alarm: %w", err)
		}
	}
	locked := make(map[string]order, len(ids))
	if err := eachOrder(tx, `WHERE id IN (SELECT value FROM ? AS asked)`, []any{values(ids)}, func(o order) { locked[o.ID] = o }); err != nil {
		return nil, err
	}
	if !noAlarm || int64(len(locked)) != lock.RowsAffected { // the alarm can end between these statements
		return nil, errNotStored
	}
	return locked, nil
}

// operate runs an operation on the order in the request's path, and returns once that is on disk.
func (s *Service) operate(r *http.Request, kind schemas.CommandType, who actor, decide operation) (decision, string, error) {
	id, ok := parseID(r.PathValue("id"))
	if !ok {
		return decision{}, "", noSuchOrder
	}
	if err := s.admit(); err != nil {
		return decision{}, "", err
	}
	ctx := tracing.WithTraceParent(r.Context(), r.Header.Get(tracing.Header))
	ctx, span := tracing.StartSpan(ctx, "accept "+string(kind))
	defer span.End()
	span.SetAttributes(attribute.String("order_id", id))

	d, err := s.operations.Do(ctx, operationCall{orderID: id, traceParent: tracing.TraceParent(ctx), who: who, decide: decide})
	if err != nil {
		span.RecordError(err)
		return d, "", s.storageProblem(r.WithContext(ctx), err)
	}
	if d.refusal == nil {
		s.metrics.requested(kind, d.repeated)
	}
	return d, "/v1/orders/" + id, d.refusal
}

func conflict(format string, args ...any) *httpserve.Problem {
	return &httpserve.Problem{Status: http.StatusConflict, Detail: fmt.Sprintf(format, args...)}
}
