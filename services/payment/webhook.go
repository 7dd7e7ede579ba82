package payment

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

// maxWebhookBytes is the server's limit for any route. It has room for an intent with all the metadata that Stripe allows.
const maxWebhookBytes = 64 << 10

// takeWebhook believes nothing in the provider's event. It only has the sweep read that payment again.
func (s *Service) takeWebhook(w http.ResponseWriter, r *http.Request) (any, error) {
	reader, ok := s.adapter.(provider.WebhookReader)
	if !ok || len(s.webhookSecrets) == 0 {
		s.metrics.webhooks.WithLabelValues("refused").Inc()
		return nil, &httpserve.Problem{
			Status: http.StatusNotFound, Detail: "webhooks are off: they need --provider-webhook-secret, and an adapter that reads them",
		}
	}
	var hint provider.Hint
	body, err := httpserve.ReadBody(w, r, maxWebhookBytes)
	if err == nil {
		for _, secret := range s.webhookSecrets {
			if hint, err = reader.ReadWebhook(r.Header, body, secret); err == nil {
				break
			}
		}
	}
	if err != nil {
		s.metrics.webhooks.WithLabelValues("refused").Inc()
		return nil, &httpserve.Problem{Status: http.StatusBadRequest, Detail: "the webhook is refused: " + err.Error()}
	}
	if err := s.takeHint(r.Context(), hint); err != nil {
		return nil, err // the provider will send it again
	}
	s.metrics.webhooks.WithLabelValues("accepted").Inc()
	return struct{}{}, nil
}

// takeHint passes over a hint about an intent that is not one of the ledger's.
func (s *Service) takeHint(ctx context.Context, hint provider.Hint) error {
	if hint.IntentID == "" || text.Check(hint.IntentID, maxFieldBytes) != nil {
		return nil
	}
	if hint.OrderID == "" && hint.About != provider.AboutIntent {
		// The ledger has no index by intent, which would slow every charge down for these few.
		intent, err := s.guardedProvider(resilience.Request{Operator: true}).Retrieve(ctx, hint.IntentID)
		if err != nil && !errors.Is(err, provider.ErrNotFound) {
			return err
		}
		if hint.OrderID = intent.OrderID; hint.OrderID == "" {
			if hint.OrderID, err = s.ledger.adopterOf(ctx, hint.IntentID); err != nil {
				return err
			}
		}
	}
	if hint.OrderID == "" || text.Check(hint.OrderID, maxFieldBytes) != nil {
		return nil
	}
	if _, err := s.ledger.hints.Do(ctx, hint); err != nil {
		return fmt.Errorf("%w: %w", errLedger, err)
	}
	return nil
}
