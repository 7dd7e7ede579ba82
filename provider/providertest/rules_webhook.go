package providertest

import (
	"bytes"
	"net/http"
	"time"

	"example.com/payonce/provider"
)

var webhookReaderRules = []rule{
	{"WebhookReader: a signed webhook names its intent", webhookNamesItsIntent},
	{"WebhookReader: a webhook that anyone could have sent is refused", forgedWebhookIsRefused},
}

const (
	webhookSecret = "whsec_cHJvdmlkZXJ0ZXN0" //nolint:gosec // it signs only the suite's own webhooks
	webhookIntent = "intent_1"
)

// webhookReader returns ReadWebhook, or skips the rule.
func (c *checker) webhookReader() func(http.Header, []byte, string) (provider.Hint, error) {
	reader := optional[provider.WebhookReader](c)
	c.needs(c.Webhook != nil, "Webhook")
	return reader.ReadWebhook
}

func webhookNamesItsIntent(c *checker) {
	read := c.webhookReader()
	_, refunds := c.Adapter.(provider.Refunder)
	_, disputes := c.Adapter.(provider.DisputeLister)
	for about, applies := range map[provider.Subject]bool{provider.AboutIntent: true, provider.AboutRefund: refunds, provider.AboutDispute: disputes} {
		if applies {
			header, body := c.Webhook(about, webhookIntent, webhookSecret, time.Now())
			hint, err := read(header, body, webhookSecret)
			c.require(err == nil, "ReadWebhook refused a good webhook: %v", err)
			c.require(hint.About == about && hint.IntentID == webhookIntent, "a webhook about the %s of %q gave the hint %+v", about, webhookIntent, hint)
		}
	}
}

// The route is public, and each hint costs a call to the provider.
func forgedWebhookIsRefused(c *checker) {
	read := c.webhookReader()
	refused := func(what string, header http.Header, body []byte, secret string) {
		_, err := read(header, body, secret)
		c.require(err != nil, "ReadWebhook took a webhook %s", what)
	}
	header, body := c.Webhook(provider.AboutIntent, webhookIntent, webhookSecret, time.Now())
	refused("that was signed with another secret", header, body, "whsec_YW5vdGhlcg==")
	if changed := bytes.ReplaceAll(body, []byte(webhookIntent), []byte("intent_2")); !bytes.Equal(changed, body) {
		refused("whose body was changed", header, changed, webhookSecret)
	}
	if len(header) > 0 {
		refused("with no headers", http.Header{}, body, webhookSecret)
	}
	header, body = c.Webhook(provider.AboutIntent, webhookIntent, "", time.Now())
	refused("that was signed with the empty secret", header, body, "")
	header, body = c.Webhook(provider.AboutIntent, webhookIntent, webhookSecret, time.Now().AddDate(0, 0, -30))
	refused("that was signed a month ago", header, body, webhookSecret)
}
