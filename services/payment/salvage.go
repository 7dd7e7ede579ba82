package payment

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/schemas"
)

// Salvage is a retrytopic.SalvageFunc. It holds the payment, as Handle does before any other dead
// letter, and returns the order without whatever else its producer put in the record.
func (s *Service) Salvage(ctx context.Context, record *kgo.Record, cause string) (key, value []byte, err error) {
	if deadletter.RefusedOnSight(cause) {
		return nil, nil, nil
	}
	event, err := s.decode(ctx, record)
	if schemas.IsRecordFault(err) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	order, err := checkOrder(event, record.Key)
	if err != nil {
		return nil, nil, nil
	}
	p, found, err := s.ledger.find(ctx, order.ID)
	// A deferred replay is sent again with no hold lifted, so it would come back deferred for ever.
	if err == nil && found && !p.settled() && p.Hold == "" && cause != deadletter.CauseDeferred {
		_, err = s.ledger.hold(ctx, p, cause)
	}
	if err != nil && !database.Refused(err) { // waiting would not help, and would hold up other records
		return nil, nil, err
	}
	event.Currency = order.Currency // which may have been padded
	if len(p.Metadata) > 0 {
		event.Metadata = nil // it may be what made the record too large, and a replay takes the ledger's
	}
	value, err = s.orders.Encode(event)
	return []byte(order.ID), value, err
}
