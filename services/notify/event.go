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

// event is a webhook's body. One without a type is not sent.
type event struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      any       `json:"data"`

	// subject tells the event from all others of its type.
	subject string
}

// id follows from what happened, and not from a record's position or time, so every copy has the same one,
// even a copy that a restored ledger publishes anew. It is a hash because another producer's order id
// can hold a dot or a line break. Shops store these ids, so the formula must never change.
func (e event) id() string {
	sum := sha256.Sum256([]byte(e.Type + " " + e.subject))
	return fmt.Sprintf("msg_%x", sum[:16])
}

// orderData begins the data of every webhook.
type orderData struct {
	OrderID   string `json:"order_id"`
	Reference string `json:"reference"`
}

type resultData struct {
	orderData
	Status         string `json:"status"`
	Amount         int64  `json:"amount"`
	Currency       string `json:"currency"`
	ProviderRef    string `json:"provider_ref"`
	FailureCode    string `json:"failure_code"`
	AdviceCode     string `json:"advice_code"`
	AmountCaptured int64  `json:"amount_captured,omitempty"` // only of a paid order
}

type phaseData struct {
	orderData
	Amount      int64  `json:"amount"`
	Currency    string `json:"currency"`
	ProviderRef string `json:"provider_ref"`
}

type refundData struct {
	orderData
	RefundID       string `json:"refund_id"`
	Amount         int64  `json:"amount"`
	Currency       string `json:"currency"`
	FailureCode    string `json:"failure_code"`
	AmountRefunded int64  `json:"amount_refunded"`
}

type disputeData struct {
	orderData
	DisputeID string `json:"dispute_id"`
	Status    string `json:"status"`
}

func resultWebhook(r schemas.PaymentCompleted) event {
	status := strings.ToLower(string(r.Status))
	return event{
		Type: "order." + status, Timestamp: r.CompletedAt.UTC(), subject: r.OrderID,
		Data: resultData{
			orderData: orderData{r.OrderID, r.Reference}, Status: status, Amount: r.Amount, Currency: r.Currency,
			ProviderRef: r.ProviderRef, FailureCode: r.FailureCode, AdviceCode: r.AdviceCode, AmountCaptured: r.Captured(),
		},
	}
}

// eventWebhook gives no type to an event that asks nothing of the shop, or that this release does not know.
func eventWebhook(e schemas.PaymentEvent) event {
	order := orderData{e.OrderID, e.Reference}
	webhook := func(kind, subject string, data any) event {
		return event{Type: kind, Timestamp: e.OccurredAt.UTC(), Data: data, subject: subject}
	}
	switch {
	case e.Type == schemas.EventPhaseChanged && (e.Phase == schemas.PhaseAuthorized || e.Phase == schemas.PhaseRequiresAction):
		return webhook("order."+string(e.Phase), e.OrderID, phaseData{
			orderData: order, Amount: e.Amount, Currency: e.Currency, ProviderRef: e.ProviderRef,
		})
	case e.Type == schemas.EventRefundChanged && (e.RefundStatus == schemas.RefundSucceeded || e.RefundStatus == schemas.RefundFailed):
		return webhook("refund."+string(e.RefundStatus), e.OrderID+" "+e.RefundID, refundData{
			orderData: order, RefundID: e.RefundID, Amount: e.RefundAmount, Currency: e.Currency,
			FailureCode: e.RefundFailureCode, AmountRefunded: e.AmountRefunded,
		})
	case e.Type == schemas.EventDisputeOpened:
		return webhook("dispute.opened", e.OrderID+" "+e.DisputeID, disputeData{order, e.DisputeID, e.DisputeStatus})
	case e.Type == schemas.EventDisputeClosed: // DisputeStatus may be that of another dispute, which is still open
		return webhook("dispute.closed", e.OrderID+" "+e.DisputeID, disputeData{order, e.DisputeID, e.DisputeOutcome})
	}
	return event{}
}

// decoder makes the event for a record. Its error says where the record goes.
type decoder func(context.Context, *kgo.Record) (event, error)

func newDecoder[E schemas.Event](codec *schemas.Codec[E], webhookOf func(E) event) decoder {
	return func(ctx context.Context, record *kgo.Record) (event, error) {
		decoded, err := codec.Decode(ctx, record.Value, retrytopic.Header(record.Headers, schemas.SchemaIDHeader))
		switch {
		case errors.Is(err, schemas.ErrWithheld): // the registry may give the schema later
			return event{}, retrytopic.Retry(causeUndecodable, err)
		case errors.Is(err, schemas.ErrUndecodable):
			return event{}, retrytopic.DeadLetter(causeUndecodable, err)
		case err != nil: // the registry is away
			return event{}, retrytopic.Wait(err)
		}
		return webhookOf(decoded), nil
	}
}
