package order

import (
	"errors"
	"fmt"
	"net/http"

	"go.opentelemetry.io/otel/attribute"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/schemas"
)

// Cancel, capture and refund each have a file. This one has what they share: under the order's row lock, a request
// is checked and stored, and its command goes into the outbox. The payment service carries it out later.

// maxOperationBatch is small, because each operation takes several statements while the batch holds its locks.
const maxOperationBatch = 32

// An operation decides on one request, and stores it. It refuses with a *httpserve.Problem, before it has written anything.
type operation func(tx *gorm.DB, o order) (decision, error)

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
	decide               operation
}

func newOperations(db *database.DB, publisher *publisher) *database.Batcher[operationCall, decision] {
	write := func(tx *gorm.DB, calls []operationCall) ([]decision, error) {
		decisions := make([]decision, len(calls))
		for i, call := range calls {
			d, err := call.apply(tx, publisher)
			if _, refused := errors.AsType[*httpserve.Problem](err); refused {
				d.refusal = err
			} else if err != nil {
				return nil, err
			}
			decisions[i] = d
		}
		return decisions, nil
	}
	return database.NewBatcher(db, write, database.BatcherOptions[operationCall]{
		Key: func(call operationCall) string { return call.orderID }, AfterCommit: publisher.outbox.Wake, MaxSize: maxOperationBatch,
	})
}

func (call operationCall) apply(tx *gorm.DB, publisher *publisher) (decision, error) {
	o, err := lockOrder(tx, call.orderID)
	if err != nil {
		return decision{}, err
	}
	d, err := call.decide(tx, o)
	if err != nil || d.command.Type == "" {
		return d, err
	}
	return d, publisher.addCommand(tx, tracedOrder{o, call.traceParent}, d.command)
}

// lockOrder reads an order that no other transaction can change until this one ends.
//
// It locks with an update that changes nothing. Unlike SELECT FOR UPDATE, that makes a recovery wait for this
// transaction, and makes the commit wait for a standby even when the request turns out to be a repeat.
func lockOrder(tx *gorm.DB, id string) (order, error) {
	lock := tx.Exec(`UPDATE orders SET capture_amount = capture_amount WHERE id = ? AND `+recovery.NoAlarmSQL, id)
	if lock.Error != nil {
		return order{}, fmt.Errorf("lock the order: %w", lock.Error)
	}
	if lock.RowsAffected == 0 {
		var noAlarm bool
		if err := tx.Raw(`SELECT ` + recovery.NoAlarmSQL).Scan(&noAlarm).Error; err != nil {
			return order{}, fmt.Errorf("look for an alarm: %w", err)
		}
		if noAlarm {
			return order{}, noSuchOrder
		}
		return order{}, errNotStored
	}
	var locked order
	err := eachOrder(tx, `WHERE id = ?`, []any{id}, func(o order) { locked = o })
	return locked, err
}

// operate runs an operation on the order in the request's path, and returns once that is on disk.
func (s *Service) operate(r *http.Request, kind schemas.CommandType, decide operation) (decision, string, error) {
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

	d, err := s.operations.Do(ctx, operationCall{orderID: id, traceParent: tracing.TraceParent(ctx), decide: decide})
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
