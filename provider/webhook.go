package provider

import "net/http"

// WebhookReader is a Provider that sends webhooks. With it, a change is seen at once, and not at the next poll.
type WebhookReader interface {
	// ReadWebhook checks a request's signature against a secret, and says what the request is about. It makes no call.
	// It fails for an empty secret, and for a signature that is wrong or too old. An event of no interest gives the zero Hint.
	ReadWebhook(header http.Header, body []byte, secret string) (Hint, error)
}

// Hint says what to read again. Nothing else in a webhook is believed, so webhooks may be lost, repeated or reordered.
type Hint struct {
	About    Subject
	IntentID string
	// OrderID is set if the event shows it. Otherwise the service reads it from the intent.
	OrderID string
}

// Subject is what has changed.
type Subject string

// The subjects of a hint.
const (
	AboutIntent  Subject = "intent"
	AboutRefund  Subject = "refund"
	AboutDispute Subject = "dispute"
)
