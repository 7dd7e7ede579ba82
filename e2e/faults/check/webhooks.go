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

// Data is the result in a Body.
type Data struct {
	OrderID     string `json:"order_id"`
	Reference   string `json:"reference"`
	Status      string `json:"status"`
	Amount      int64  `json:"amount"`
	Currency    string `json:"currency"`
	ProviderRef string `json:"provider_ref"`
	FailureCode string `json:"failure_code"`
	AdviceCode  string `json:"advice_code"`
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

// JudgeWebhooks requires that the shop accepted every result, that every try said the same under one id,
// and that results were made while the shop failed.
func JudgeWebhooks(records Records, shop Shop) (violations []Violation) {
	report := func(kind Kind, orderID, format string, args ...any) {
		violations = append(violations, Violation{kind, orderID, fmt.Sprintf(format, args...)})
	}
	wanted := map[string]Body{}
	for _, body := range records.Bodies {
		wanted[body.Data.OrderID] = body
	}
	idOf, orderOf, accepted := map[string]string{}, map[string]string{}, map[string]bool{}
	for _, w := range shop.Webhooks {
		order := w.Data.OrderID
		want, isResult := wanted[order]
		switch {
		case w.Invalid != nil:
			report(WrongWebhook, order, "%s: %v", w.ID, w.Invalid)
			continue
		case !isResult:
			report(WrongWebhook, order, "%s announces a result that is not on payments", w.ID)
		case w.Type != want.Type || w.Data != want.Data || !w.Timestamp.Equal(want.Timestamp):
			report(WrongWebhook, order, "the result is %v, and %s says %v", want, w.ID, w.Body)
		}
		if id, ok := idOf[order]; ok && id != w.ID {
			report(WrongWebhookID, order, "it came as %s and as %s", id, w.ID)
		}
		if other, ok := orderOf[w.ID]; ok && other != order {
			report(WrongWebhookID, order, "order %s has the id %s too", other, w.ID)
		}
		idOf[order], orderOf[w.ID], accepted[order] = w.ID, order, accepted[order] || w.Accepted
	}
	for _, body := range records.Bodies {
		if !accepted[body.Data.OrderID] {
			report(MissingWebhook, body.Data.OrderID, "%s, and the shop accepted no webhook", body.Data.Status)
		}
	}
	whileFailing := func(b Body) bool {
		return slices.ContainsFunc(shop.Failing, func(s Span) bool { return b.Timestamp.After(s.From) && b.Timestamp.Before(s.To) })
	}
	if !slices.ContainsFunc(records.Bodies, whileFailing) {
		report(WaitedForShop, "", "no payment ended in the %d spans in which the shop failed", len(shop.Failing))
	}
	return violations
}
