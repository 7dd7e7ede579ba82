package payment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
	"example.com/payonce/txkafka"
)

// A command is only stored here, and the sweep carries it out. So it needs no retry topics, and neither
// a pause nor an outage of the provider holds up the commands behind it.

// schemaPatience is how long a command waits for a schema that a working registry does not give us.
const schemaPatience = 10 * time.Minute

var (
	errInvalidCommand  = errors.New("invalid command")
	errRefundWouldFail = errors.New("the refund would fail at once")
)

func (s *Service) handleCommand(msg *message.Message) error {
	return s.takeCommand(msg.Context(), txkafka.RecordOf(msg))
}

func (s *Service) takeCommand(ctx context.Context, record *kgo.Record) error {
	if err := s.Monitor().Wait(ctx); err != nil {
		return retrytopic.Wait(err)
	}
	command, order, err := s.decodeCommand(ctx, record)
	if err == nil {
		err = s.request(ctx, command, order)
	}
	if err == nil {
		s.metrics.commands.WithLabelValues(string(command.Type)).Inc()
		return nil
	}
	if errors.Is(err, errPruned) {
		// A prune has checked that every command from before its horizon was handled. A later one is news, and must be seen.
		if handled, err := s.ledger.prunedBy(ctx, record.Timestamp); err != nil {
			return retrytopic.Wait(err)
		} else if handled {
			s.metrics.pruned.Inc()
			return nil
		}
	}
	// A registry's follower may not have a new schema yet, and a command's letter cannot be replayed.
	if errors.Is(err, schemas.ErrWithheld) && time.Since(record.Timestamp).Abs() < schemaPatience {
		return retrytopic.Wait(err)
	}
	if _, cause := classifyUnlessEnded(ctx, err); deadletter.RefusedOnSight(cause) || cause == causeRowRefused {
		return retrytopic.DeadLetter(deadletter.CauseInvalidCommand, err)
	}
	return retrytopic.Wait(err)
}

func (s *Service) decodeCommand(ctx context.Context, record *kgo.Record) (command schemas.PaymentCommand, order recovery.Order, err error) {
	if command, err = s.commands.Decode(ctx, record.Value, retrytopic.Header(record.Headers, schemas.SchemaIDHeader)); err == nil {
		order.OrderCreated, err = s.orders.Decode(ctx, command.Order, nil)
	}
	switch {
	case err != nil && !schemas.IsRecordFault(err):
		err = fmt.Errorf("%w: %w", errRegistry, err)
	case err == nil && len(record.Key) > 0 && string(record.Key) != command.OrderID:
		err = errKeyMismatch
	}
	command.Type = schemas.CommandType(strings.ToLower(strings.TrimSpace(string(command.Type))))
	order.KeyHash = recovery.KeyHashOf(record.Headers)
	return command, order, err
}

// request stores a command in the ledger.
func (s *Service) request(ctx context.Context, command schemas.PaymentCommand, order recovery.Order) error {
	if err := checkCommand(command, order.OrderID); err != nil || command.Type == schemas.CommandSchedule {
		return err
	}
	a, err := s.attemptAt(order, nil)
	if err != nil {
		return err
	}
	a.provider = s.guardedProvider(resilience.Request{Operator: true})
	// After a restore that nobody has noticed yet, the ledger may lack a payment or show it as unpaid.
	if err := a.lostStateNow(ctx); err != nil {
		return err
	}
	// A cancel can overtake its order, so it opens the payment. No other command may: a pending row can come to be charged.
	if command.Type == schemas.CommandCancel {
		if err := s.ledger.openCanceled(ctx, a.order, a.dueAt); err != nil {
			return err
		}
	}
	// A restore can also come after that check. So a refund fails, or a command is refused for want of its
	// payment, only at a second try, once another check has shown that the first saw the true ledger.
	err = a.storeCommand(ctx, command, false)
	if errors.Is(err, errRefundWouldFail) || errors.Is(err, errVanished) {
		if err := a.lostStateNow(ctx); err != nil {
			return err
		}
		err = a.storeCommand(ctx, command, true)
	}
	if errors.Is(err, errVanished) {
		if pruned, err := s.ledger.mayBePruned(ctx, a.order, a.dueAt); pruned || err != nil {
			return cmp.Or(err, errPruned)
		}
	}
	if errors.Is(err, errVanished) && command.Type != schemas.CommandCancel {
		return fmt.Errorf("%w: the ledger has no payment for this order; if it had one, run `payonce recover`", errInvalidCommand)
	}
	return err
}

func (a attempt) storeCommand(ctx context.Context, command schemas.PaymentCommand, mayFailRefund bool) error {
	_, err := a.ledger.amend(ctx, command.OrderID, func(g *aggregate) error {
		if !g.isFor(a.order) {
			return errConflict
		}
		switch command.Type {
		case schemas.CommandCapture:
			return g.requestCapture(command.Amount)
		case schemas.CommandRefund:
			g.requestRefund(command.RefundID, command.Amount, a.provider.canRefund())
			if !mayFailRefund && g.findRefund(command.RefundID).Status == schemas.RefundFailed {
				return errRefundWouldFail
			}
		default:
			g.requestCancel(!a.createKeyIsValid(g.payment))
		}
		return nil
	})
	return err
}

// checkCommand refuses a command that cannot be carried out. Any producer may have written it.
func checkCommand(command schemas.PaymentCommand, orderID string) error {
	invalid := func(format string, args ...any) error {
		return fmt.Errorf("%w: %s", errInvalidCommand, fmt.Sprintf(format, args...))
	}
	switch command.Type {
	case schemas.CommandSchedule, schemas.CommandCancel:
	case schemas.CommandCapture, schemas.CommandRefund:
		if command.Amount <= 0 {
			return invalid("amount is %d and must be positive", command.Amount)
		}
	default:
		return invalid("type must be schedule, cancel, capture or refund, not %.40q", command.Type)
	}
	if command.OrderID != orderID {
		return invalid("its order has another order_id")
	}
	if command.Type != schemas.CommandRefund {
		return nil
	}
	if command.RefundID == "" || command.RefundID != strings.TrimSpace(command.RefundID) {
		return invalid("refund_id must be set, with no space around it")
	}
	if err := text.Check(command.RefundID, maxFieldBytes); err != nil {
		return invalid("refund_id %v", err)
	}
	return nil
}
