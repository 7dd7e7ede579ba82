package rig

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"

	"example.com/payonce/internal/testenv"
)

// Webhooks is the setting that makes the provider send webhooks. Start directs them to its payment process.
const Webhooks = "PAYONCE_PROVIDER_WEBHOOK_SECRET=whsec_e2e"

// Webhook is an event as the provider has signed it.
type Webhook struct{ Type, Body, Signature string }

// SendWebhooksTo directs the webhooks to a payment or retry process. Call it again after a restart.
func (p *Provider) SendWebhooksTo(process *Process) {
	url := process.URL() + "/v1/provider/webhooks"
	p.mu.Lock()
	defer p.mu.Unlock()
	p.webhookURL = url
}

// Deliver posts a webhook to that process, and returns the status of its answer, or 502 if there is none.
func (p *Provider) Deliver(w Webhook) int {
	p.mu.Lock()
	url := p.webhookURL
	p.mu.Unlock()
	answer, err := Try(http.MethodPost, url, w.Body, "Stripe-Signature: "+w.Signature)
	if err != nil {
		return http.StatusBadGateway
	}
	return answer.Status
}

// HoldWebhooks keeps back the order's webhooks from now on. Those that the test does not deliver are lost.
func (p *Provider) HoldWebhooks(o *Order) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held[o.Amount] = nil
}

// AwaitWebhooks waits until the order has n held webhooks of a type, and returns those of every type as they came.
func (p *Pipeline) AwaitWebhooks(o *Order, n int, eventType string) (held []Webhook) {
	p.t.Helper()
	testenv.Eventually(p.t, "the webhook "+eventType, func() bool {
		p.Provider.mu.Lock()
		defer p.Provider.mu.Unlock()
		held = slices.Clone(p.Provider.held[o.Amount])
		return len(slices.DeleteFunc(slices.Clone(held), func(w Webhook) bool { return w.Type != eventType })) >= n
	})
	return held
}

// relayWebhook stands between the mock and the payment service, whose address is not known when the mock starts.
func (p *Provider) relayWebhook(w http.ResponseWriter, r *http.Request) {
	var event struct {
		Type string
		Data struct {
			Object struct {
				Amount int64
				Intent string `json:"payment_intent"`
			}
		}
	}
	body, err := io.ReadAll(r.Body)
	if err != nil || json.Unmarshal(body, &event) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	webhook, amount := Webhook{event.Type, string(body), r.Header.Get("Stripe-Signature")}, event.Data.Object.Amount

	p.mu.Lock()
	if intent := event.Data.Object.Intent; intent != "" { // a refund or a dispute
		amount = p.amounts[intent]
	}
	_, hold := p.held[amount]
	if hold {
		p.held[amount] = append(p.held[amount], webhook)
	}
	p.mu.Unlock()
	if !hold {
		w.WriteHeader(p.Deliver(webhook))
	}
}
