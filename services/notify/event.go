package notify

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
)

// event is a webhook's body.
type event struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      any       `json:"data"`

	// subject tells the event from all others of its type.
	subject string
}

// id follows from what happened, and not from a record's position or time, so every copy of a result has
// the same one. It is a hash because another producer's order id can hold a dot or a line break.
// Shops store these ids, so the formula must never change.
func (e event) id() string {
	sum := sha256.Sum256([]byte(e.Type + " " + e.subject))
	return fmt.Sprintf("msg_%x", sum[:16])
}

type orderData struct {
	OrderID     string `json:"order_id"`
	Reference   string `json:"reference"`
	Status      string `json:"status"`
	Amount      int64  `json:"amount"`
	Currency    string `json:"currency"`
	ProviderRef string `json:"provider_ref"`
	FailureCode string `json:"failure_code"`
	AdviceCode  string `json:"advice_code"`
}

// decode makes the event for a record. Its error says where the record goes.
func (s *Service) decode(ctx context.Context, record *kgo.Record) (event, error) {
	result, err := s.results.Decode(ctx, record.Value, retrytopic.Header(record.Headers, schemas.SchemaIDHeader))
	switch {
	case errors.Is(err, schemas.ErrWithheld): // the registry may give the schema later
		return event{}, retrytopic.Retry(causeUndecodable, err)
	case errors.Is(err, schemas.ErrUndecodable):
		return event{}, retrytopic.DeadLetter(causeUndecodable, err)
	case err != nil: // the registry is away
		return event{}, retrytopic.Wait(err)
	}
	status := strings.ToLower(string(result.Status))
	return event{
		Type: "order." + status, Timestamp: result.CompletedAt.UTC(), subject: result.OrderID,
		Data: orderData{
			OrderID: result.OrderID, Reference: result.Reference, Status: status, Amount: result.Amount, Currency: result.Currency,
			ProviderRef: result.ProviderRef, FailureCode: result.FailureCode, AdviceCode: result.AdviceCode,
		},
	}, nil
}
