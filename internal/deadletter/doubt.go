package deadletter

import (
	"context"

	"gorm.io/gorm"

	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
)

// flagForOperator puts what Work has found into an open letter, as its cause and its error, and marks it in doubt.
func (s *Service) flagForOperator(ctx context.Context, l letter, found error) error {
	_, cause := retrytopic.Classify(found)
	description := text.Clean(found.Error(), maxErrorBytes)
	if l.Cause == cause && l.Error == description && l.InDoubt {
		return nil
	}
	s.log.WarnContext(ctx, "a dead letter needs `payonce dlq resolve`", "id", l.ID, "order_id", l.OrderID, "cause", cause, "error", description)
	return s.db.Write(ctx, func(tx *gorm.DB) error { return setCause(tx, l.ID, cause, description, true) })
}

// restoreCause undoes flagForOperator, after a call in which Work found nothing that needs an operator. The letter
// gets back the cause in its record's headers, and is in doubt only if Work says so.
func (s *Service) restoreCause(ctx context.Context, l letter) error {
	raw, err := findRecord(s.db.WithContext(ctx), l)
	if err != nil {
		return err
	}
	record := raw.kafka()
	about, err := s.describe(ctx, record)
	if err != nil {
		return err
	}
	cause, description := causeOf(retrytopic.ParseHeaders(record.Headers))
	if l.Cause == cause && l.InDoubt == about.InDoubt {
		return nil
	}
	return s.db.Write(ctx, func(tx *gorm.DB) error { return setCauseIfUnchanged(tx, l, cause, description, about.InDoubt) })
}
