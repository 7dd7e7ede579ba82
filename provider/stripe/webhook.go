package stripe

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stripe/stripe-go/v85/webhook"

	"example.com/payonce/provider"
)

// ReadWebhook takes an event of any API version, since it reads only ids. stripe-go's
// ConstructEvent would refuse every release but its own.
func (a *Adapter) ReadWebhook(header http.Header, body []byte, secret string) (provider.Hint, error) {
	if strings.TrimSpace(secret) == "" { // stripe-go would take it, and anyone could sign with it
		return provider.Hint{}, errors.New("there is no secret to check a webhook with: set --provider-webhook-secret")
	}
	if err := webhook.ValidatePayload(body, header.Get("Stripe-Signature"), secret); err != nil {
		return provider.Hint{}, fmt.Errorf("check the Stripe-Signature header: %w", err)
	}

	errUnreadable := errors.New("the webhook's body is not a Stripe event") // json's own error could quote a client_secret
	var event struct {
		Type string `json:"type"`
		Data struct {
			Object jsontext.Value `json:"object"`
		} `json:"data"`
	}
	if json.Unmarshal(body, &event) != nil || event.Type == "" {
		return provider.Hint{}, errUnreadable
	}
	about := subject(event.Type)
	if about == "" {
		return provider.Hint{}, nil
	}
	var object struct {
		ID            string            `json:"id"`
		PaymentIntent string            `json:"payment_intent"`
		Metadata      map[string]string `json:"metadata"`
	}
	if json.Unmarshal(event.Data.Object, &object) != nil {
		return provider.Hint{}, errUnreadable
	}

	hint := provider.Hint{About: about, IntentID: object.PaymentIntent}
	if about == provider.AboutIntent {
		hint.IntentID = object.ID
	}
	if !validID(hint.IntentID) {
		return provider.Hint{}, nil // a charge from before PaymentIntents
	}
	// Only what we have made is sure to bear the right order's id.
	if orderID := object.Metadata["order_id"]; object.Metadata["deployment"] != "" && validID(orderID) {
		hint.OrderID = orderID
	}
	return hint, nil
}

// subject is "" for an event of no interest.
func subject(eventType string) provider.Subject {
	switch {
	case strings.HasPrefix(eventType, "payment_intent.") && eventType != "payment_intent.created":
		return provider.AboutIntent
	case strings.HasPrefix(eventType, "refund."), eventType == "charge.refunded", eventType == "charge.refund.updated":
		return provider.AboutRefund
	case strings.HasPrefix(eventType, "charge.dispute."):
		return provider.AboutDispute
	}
	return ""
}
