package payment

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Config says which provider to call, and how hard.
type Config struct {
	ProviderURL     string        `name:"provider-url" default:"http://127.0.0.1:8090" help:"Base URL of the payment provider, which speaks Stripe's API."`
	ProviderKey     string        `name:"provider-key" secret:"" default:"sk_test_payonce" help:"Secret key for the provider."`
	Deployment      string        `name:"deployment" placeholder:"NAME" help:"Name that this deployment's intents bear at the provider. Two deployments on one account must differ. Default: the topic prefix, or else \"default\"."`
	ProviderTimeout time.Duration `name:"provider-timeout" default:"5s" help:"How long to wait for one call to the provider."`
	ProviderRate    float64       `name:"provider-rate" default:"0" help:"Most calls a second that this process makes to the provider; a payment takes two. 0 sets no limit. A 429 lowers the rate either way."`
	ReplayShare     float64       `name:"provider-replay-share" default:"0.25" help:"Share of the rate limit that dead letters, refunds and other work beside new orders may use, from 0.001 to 1."`
	WebhookSecret   string        `name:"provider-webhook-secret" secret:"" help:"Secret with which the provider signs its webhooks to /v1/provider/webhooks. Without it, changes are seen only by polling."`
	ActionTimeout   time.Duration `name:"action-timeout" default:"1h" help:"How long a customer has to authenticate, before the payment is cancelled."`

	SecondWebhookSecret string `name:"second-provider-webhook-secret" secret:"" help:"Accepted like --provider-webhook-secret, while that is being changed."`
}

var deploymentPattern = regexp.MustCompile(`^[A-Za-z0-9._-]{0,200}$`)

// Validate reports the first setting that cannot work. It repeats neither the key nor the URL.
func (c Config) Validate() error {
	u, err := url.Parse(c.baseURL())
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.RawQuery != "" || u.Fragment != "":
		return errors.New("--provider-url must look like http://127.0.0.1:8090")
	case u.User != nil:
		return errors.New("--provider-url must hold no user or password: set --provider-key")
	case c.key() == "" || strings.ContainsFunc(c.key(), func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("--provider-key must be set, and be printable ASCII without spaces")
	case strings.TrimSpace(c.WebhookSecret) == "" && c.SecondWebhookSecret != "":
		return errors.New("--second-provider-webhook-secret needs --provider-webhook-secret")
	case !deploymentPattern.MatchString(c.deployment()):
		return errors.New("--deployment must be up to 200 letters, digits, dots, dashes and underscores")
	case c.ProviderTimeout <= 0:
		return fmt.Errorf("--provider-timeout is %s: use a positive duration, such as 5s", c.ProviderTimeout)
	case c.ActionTimeout <= 0:
		return fmt.Errorf("--action-timeout is %s: use a positive duration, such as 1h", c.ActionTimeout)
	case c.ProviderRate != 0 && !(c.ProviderRate >= 0.01):
		return fmt.Errorf("--provider-rate is %v: use 0 for no limit, or at least 0.01 calls a second", c.ProviderRate)
	case !(c.ReplayShare >= 0.001 && c.ReplayShare <= 1):
		return fmt.Errorf("--provider-replay-share is %v: use 0.001 to 1", c.ReplayShare)
	}
	return nil
}

// webhookSecrets is empty when webhooks are off.
func (c Config) webhookSecrets() []string {
	secrets := []string{strings.TrimSpace(c.WebhookSecret), strings.TrimSpace(c.SecondWebhookSecret)}
	return slices.DeleteFunc(secrets, func(secret string) bool { return secret == "" })
}

func (c Config) baseURL() string    { return strings.TrimRight(strings.TrimSpace(c.ProviderURL), "/") }
func (c Config) deployment() string { return strings.TrimSpace(c.Deployment) }
func (c Config) key() string        { return strings.TrimSpace(c.ProviderKey) }
