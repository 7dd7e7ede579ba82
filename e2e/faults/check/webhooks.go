package check

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// The ways in which webhooks can go wrong.
const (
	MissingWebhook Kind = "missing webhook"
	WrongWebhook   Kind = "unverified, stray or wrong webhook"
	WrongWebhookID Kind = "changed or shared webhook id"
	WaitedForShop  Kind = "payments waited for the shop"
)

// WebhookKinds lists what JudgeWebhooks can find.
var WebhookKinds = []Kind{MissingWebhook, WrongWebhook, WrongWebhookID, WaitedForShop}

// Body is what a webhook says.
type Body struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      Data      `json:"data"`
}

// Data has the fields of every type of Body. Those that a type lacks are empty.
type Data struct {
	OrderID     string `json:"order_id"`
	Reference   string `json:"reference"`
	Status      string `json:"status"`
	Amount      int64  `json:"amount"`
	Currency    string `json:"currency"`
	ProviderRef string `json:"provider_ref"`
	FailureCode string `json:"failure_code"`
	AdviceCode  string `json:"advice_code"`

	AmountCaptured int64  `json:"amount_captured"`
	AmountRefunded int64  `json:"amount_refunded"`
	RefundID       string `json:"refund_id"`
	DisputeID      string `json:"dispute_id"`
}

// Subject is what a webhook is about. Each has one id. An order has one result, so the two types of result count as one.
type Subject struct{ Type, OrderID, PartID string }

// ResultOf is the subject of an order's result.
func ResultOf(orderID string) Subject { return Subject{"result", orderID, ""} }

// Subject returns what the webhook is about.
func (b Body) Subject() Subject {
	if b.Type == "order.paid" || b.Type == "order.failed" {
		return ResultOf(b.Data.OrderID)
	}
	return Subject{b.Type, b.Data.OrderID, b.Data.RefundID + b.Data.DisputeID}
}

func (c Change) webhook(reference, providerRef string) Body {
	b := Body{Timestamp: c.OccurredAt, Data: Data{OrderID: c.OrderID, Reference: reference}}
	d := &b.Data
	switch {
	case c.Type == "phase_changed" && (c.Phase == "authorized" || c.Phase == "requires_action"):
		b.Type, d.Amount, d.Currency, d.ProviderRef = "order."+c.Phase, c.Amount, c.Currency, providerRef
	case c.Type == "refund_changed" && (c.Refund.Status == "succeeded" || c.Refund.Status == "failed"):
		b.Type, d.RefundID, d.FailureCode = "refund."+c.Refund.Status, c.Refund.ID, c.Refund.FailureCode
		d.Amount, d.Currency, d.AmountRefunded = c.Refund.Amount, c.Currency, c.Refunded
	case c.Type == "dispute_opened":
		b.Type, d.DisputeID, d.Status = "dispute.opened", c.DisputeID, c.DisputeStatus
	case c.Type == "dispute_closed":
		b.Type, d.DisputeID, d.Status = "dispute.closed", c.DisputeID, c.DisputeOutcome
	}
	return b
}

// Webhook is a request that reached the shop.
type Webhook struct {
	ID string
	Body
	Invalid  error // why it was not verified or not understood
	Accepted bool  // the shop answered 2xx
}

// Shop is the shop's own log.
type Shop struct {
	Webhooks []Webhook
	Failing  []Span
}

// ReadWebhook verifies a request as it arrives, since a signature is good for only five minutes.
func ReadWebhook(secret string, header http.Header, body []byte) Webhook {
	w := Webhook{ID: header.Get("webhook-id")}
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err == nil {
		err = verifier.Verify(body, header)
	}
	if err == nil {
		err = json.Unmarshal(body, &w.Body)
	}
	w.Invalid = err
	return w
}

// JudgeWebhooks requires that the shop accepted every webhook, that every try said the same under one id,
// and that results were made while the shop failed.
func JudgeWebhooks(records Records, shop Shop) (violations []Violation) {
	report := func(kind Kind, orderID, format string, args ...any) {
		violations = append(violations, Violation{kind, orderID, fmt.Sprintf(format, args...)})
	}
	wanted := map[Subject][]Body{}
	for _, body := range records.Bodies {
		wanted[body.Subject()] = append(wanted[body.Subject()], body)
	}
	idOf, subjectOf, accepted := map[Subject]string{}, map[string]Subject{}, map[Subject]bool{}
	for _, w := range shop.Webhooks {
		subject, order := w.Subject(), w.Data.OrderID
		same := func(want Body) bool {
			return w.Type == want.Type && w.Data == want.Data && w.Timestamp.Equal(want.Timestamp)
		}
		switch {
		case w.Invalid != nil:
			report(WrongWebhook, order, "%s: %v", w.ID, w.Invalid)
			continue
		case len(wanted[subject]) == 0:
			report(WrongWebhook, order, "%s announces %s, which is on no topic", w.ID, w.Type)
		case !slices.ContainsFunc(wanted[subject], same):
			report(WrongWebhook, order, "the topics have %v, and %s says %v", wanted[subject], w.ID, w.Body)
		}
		if id, ok := idOf[subject]; ok && id != w.ID {
			report(WrongWebhookID, order, "%s came as %s and as %s", w.Type, id, w.ID)
		}
		if other, ok := subjectOf[w.ID]; ok && other != subject {
			report(WrongWebhookID, order, "%v has the id %s too", other, w.ID)
		}
		idOf[subject], subjectOf[w.ID], accepted[subject] = w.ID, subject, accepted[subject] || w.Accepted
	}
	for _, body := range records.Bodies {
		if !accepted[body.Subject()] {
			report(MissingWebhook, body.Data.OrderID, "the shop accepted no %s", body.Type)
		}
	}
	whileFailing := func(b Body) bool {
		return b.Subject() == ResultOf(b.Data.OrderID) && slices.ContainsFunc(shop.Failing, func(s Span) bool { return b.Timestamp.After(s.From) && b.Timestamp.Before(s.To) })
	}
	if !slices.ContainsFunc(records.Bodies, whileFailing) {
		report(WaitedForShop, "", "no payment ended in the %d spans in which the shop failed", len(shop.Failing))
	}
	return violations
}
