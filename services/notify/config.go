package notify

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"example.com/payonce/internal/kafka"
)

// Config holds the service's settings.
type Config struct {
	URL       string `name:"webhook-url" placeholder:"URL" help:"The shop's endpoint for webhooks. Without it, the demo sends none."`
	Secret    string `name:"webhook-secret" secret:"" help:"Signs the webhooks: whsec_, then 24 to 64 random bytes in base64."`
	AllowHTTP bool   `name:"webhook-allow-http" help:"Allow plain http to another machine, on a network that you trust."`

	Timeout     time.Duration   `name:"webhook-timeout" default:"15s" help:"How long the shop may take to answer."`
	Concurrency int             `name:"webhook-concurrency" default:"32" help:"Webhooks that a process sends at once. Retries take at most half."`
	RetryDelays []time.Duration `name:"webhook-retry-delays" default:"5s,1m,10m,1h,4h,8h,12h,24h,24h" help:"One delay for each of the webhooks' retry topics."`
	Since       time.Time       `name:"webhook-since" placeholder:"TIME" help:"Skip results and events from before this RFC 3339 time. Default: a first start sends all that the topic has."`

	SecondSecret string `name:"second-webhook-secret" secret:"" help:"Signs the webhooks too, while --webhook-secret is being changed. The shop may check either signature."`
}

const secretRecipe = "whsec_$(openssl rand -base64 32)"

// Check names the first setting that is wrong. It repeats neither the secret nor the URL, which may hold one.
// It is not called Validate because kong would call that for a demo that sends no webhooks.
func (c Config) Check() error {
	u, urlErr := url.Parse(c.URL)
	secretErr := cmp.Or(checkSecret("--webhook-secret", c.Secret), checkSecret("--second-webhook-secret", c.SecondSecret))
	switch {
	case c.URL == "":
		return errors.New("set --webhook-url to the shop's endpoint, such as https://shop.example.com/webhooks")
	case urlErr != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return errors.New("--webhook-url must look like https://shop.example.com/webhooks")
	case u.Scheme == "http" && !c.Local() && !c.AllowHTTP:
		return errors.New("--webhook-url is plain http to another machine, so others could read the webhooks or answer for the shop: use https, or give --webhook-allow-http")
	case c.Secret == "":
		return errors.New("set --webhook-secret, which the shop needs too: make one with " + secretRecipe)
	case secretErr != nil:
		return secretErr
	case c.Since.After(time.Now()):
		return fmt.Errorf("--webhook-since is in the future, so new results would never be sent: it is now %s", time.Now().UTC().Format(time.RFC3339))
	case c.Timeout <= 0:
		return fmt.Errorf("--webhook-timeout must be above 0s, not %s", c.Timeout)
	case c.Concurrency < 1 || c.Concurrency > maxInFlight:
		return fmt.Errorf("--webhook-concurrency must be from 1 to %d, not %d", maxInFlight, c.Concurrency)
	}
	if err := kafka.CheckRetryDelays(c.RetryDelays); err != nil {
		return fmt.Errorf("--webhook-retry-delays: %w", err)
	}
	return nil
}

// checkSecret passes a secret that is not set.
func checkSecret(flag, secret string) error {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	switch {
	case err != nil:
		return fmt.Errorf("%s must be whsec_ and then base64: make one with %s", flag, secretRecipe)
	case secret != "" && (len(key) < 24 || len(key) > 64):
		return fmt.Errorf("%s must hold 24 to 64 bytes, not %d: make one with %s", flag, len(key), secretRecipe)
	}
	return nil
}

// Local reports whether the URL names this machine.
func (c Config) Local() bool {
	u, err := url.Parse(c.URL)
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	return ip.IsLoopback() || strings.EqualFold(u.Hostname(), "localhost")
}
