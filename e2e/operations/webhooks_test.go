package operations

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

// One payment goes through authentication, a hold, a capture and two refunds. At each
// step, a case does as it likes with all the webhooks that the provider has sent so far.
func TestWebhooksDoNotChangeHowAPaymentEnds(t *testing.T) {
	t.Parallel()
	asSent := func(sent []rig.Webhook) []rig.Webhook { return sent }
	for name, c := range map[string]struct {
		deliver func(sent []rig.Webhook) []rig.Webhook
		early   bool // they come before our own call returns
		refused bool
	}{
		"repeated": {deliver: func(sent []rig.Webhook) []rig.Webhook { return slices.Repeat(sent, 2) }},
		"reversed": {deliver: func(sent []rig.Webhook) []rig.Webhook { slices.Reverse(sent); return sent }},
		"lost":     {deliver: func([]rig.Webhook) []rig.Webhook { return nil }},
		"early":    {deliver: asSent, early: true},
		"forged": {refused: true, deliver: func(sent []rig.Webhook) []rig.Webhook {
			for i, w := range sent {
				sent[i].Body = strings.Replace(w.Body, w.Type, "payment_intent.canceled", 1)
			}
			return sent
		}},
	} {
		parallel(t, name, func(t *testing.T, p *rig.Pipeline) {
			o := rig.NewOrder(check.Authentication)
			p.Provider.HoldWebhooks(o)
			deliver := func(n int, eventType string) {
				for _, w := range c.deliver(p.AwaitWebhooks(o, n, eventType)) {
					require.Equal(t, map[bool]int{false: http.StatusOK, true: http.StatusBadRequest}[c.refused], p.Provider.Deliver(w), w.Type)
				}
			}
			ourCall := func(op rig.Op, eventType string, ask func()) {
				trap := p.Trap(op, o)
				ask()
				call := trap.Wait()
				require.Equal(t, http.StatusOK, call.Deliver())
				if c.early {
					deliver(1, eventType)
					call.Pass()
				} else {
					call.Pass()
					deliver(1, eventType)
				}
			}

			ourCall(rig.Confirm, "payment_intent.requires_action", func() {
				p.SubmitWith(o, rig.Terms{"capture_method": "manual", "return_url": rig.CustomerPresent["return_url"]})
			})
			require.True(t, p.Authenticate(p.NextAction(o), "pass"))
			deliver(1, "payment_intent.amount_capturable_updated")
			p.AwaitPhase(o, "authorized")
			ourCall(rig.Capture, "payment_intent.succeeded", func() { p.Capture(o, 900) })
			requireCaptured(t, p, o, 900)
			ourCall(rig.Refund, "refund.created", func() { p.Refund(o, "key", 100) })
			requireRefunded(t, p, o, 100)
			p.RefundByHand(o, 200)
			deliver(2, "refund.created")

			requireRefunded(t, p, o, 100, 200)
			requireCaptured(t, p, o, 900)
			require.Equal(t, []string{"requires_action", "authorized", "refund pending", "refund succeeded", "refund succeeded"}, history(t, p, o))
		})
	}
}

// Polls would make up for webhooks that did nothing, so here the scan of the account finds nothing.
func TestAWebhookAloneBringsTheNews(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, rig.Webhooks)
	ofTheAccount := &rig.Order{}
	p.AnswerEvery(rig.ListRefunds, ofTheAccount, rig.Answer{Status: http.StatusOK, Body: `{"object":"list","data":[]}`})
	o := paid(p, check.Healthy)
	p.RefundByHand(o, 500)
	requireRefunded(t, p, o, 500)
}
