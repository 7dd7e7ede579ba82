package load

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"example.com/payonce/internal/apiclient"
)

// Values of Config.Fates.
const (
	Mixed    = "mixed"
	VisaOnly = "visa-only"
)

const (
	maxOrders      = 5_000_000 // a checked run keeps every order in memory
	maxConcurrency = 10_000
	minRate        = 0.001
	maxRate        = 1_000_000
)

// Config says what to send and where. A field left at zero takes its default,
// except URL.
type Config struct {
	URL            string `name:"url" default:"http://127.0.0.1:8080" help:"Address of the order API."`
	DeadLettersURL string `name:"dead-letters-url" placeholder:"URL" help:"Address of the retry service. Default: --url."`
	ProviderURL    string `name:"provider-url" placeholder:"URL" help:"Address of the mock provider to check against. Default: --url with /provider, as in the demo."`
	APIKey         string `name:"api-key" secret:"" placeholder:"KEY" help:"Bearer key for the order API."`
	AdminKey       string `name:"admin-key" secret:"" placeholder:"KEY" help:"Bearer key for reading dead letters and the mock provider's charges."`

	Rate         float64       `name:"rate" help:"Orders a second. 0 sends as fast as the API takes them, and needs --orders or --duration."`
	Orders       int           `name:"orders" help:"Stop after this many orders, wait for them and check them."`
	Duration     time.Duration `name:"duration" help:"Stop after this long, wait and check. Without --orders or --duration, orders are sent until the command is stopped."`
	Fates        string        `name:"fates" placeholder:"visa-only|mixed" help:"Payment methods to send. Default: visa-only with --orders or --duration, otherwise mixed."`
	Concurrency  int           `name:"concurrency" default:"256" help:"Most requests outstanding at once."`
	StallTimeout time.Duration `name:"stall-timeout" default:"2m" help:"Fail when no order has moved for this long. Keep it above the longest retry delay."`
	JSON         bool          `name:"json" help:"Print only the report, as JSON."`

	// ChargeToISO converts the amount of a charge from the provider's units to ISO 4217
	// minor units. Leave it nil if they are the same.
	ChargeToISO func(amount int64, currency string) (int64, error) `kong:"-"`

	pollInterval time.Duration // shortened by tests
}

// Check reports the first setting that cannot work. Were it named Validate, kong would call it for `load --file` too.
func (c Config) Check() error {
	c = c.withDefaults()
	orders, deadLetters, provider := c.servers()
	if err := cmp.Or(orders.Validate(), deadLetters.Validate(), provider.Validate()); err != nil {
		return err
	}
	switch {
	case strings.ContainsFunc(c.APIKey+c.AdminKey, func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("--api-key and --admin-key must be printable ASCII without spaces")
	case math.IsNaN(c.Rate) || c.Rate != 0 && (c.Rate < minRate || c.Rate > maxRate):
		return fmt.Errorf("--rate must be 0, or from %g to %d", minRate, maxRate)
	case c.Orders < 0 || c.Orders > maxOrders:
		return fmt.Errorf("--orders must be from 0 to %d", maxOrders)
	case c.Duration < 0 || c.StallTimeout < 0:
		return errors.New("--duration and --stall-timeout must not be negative")
	case c.Orders == 0 && c.Rate*c.Duration.Seconds() > maxOrders:
		return fmt.Errorf("--rate and --duration make over %d orders, more than one run can check: lower either", maxOrders)
	case c.endless() && c.Rate == 0:
		return errors.New("say how much to send: give --orders, --duration or --rate")
	case c.Fates != Mixed && c.Fates != VisaOnly:
		return fmt.Errorf("--fates %.20q is unknown: use %s or %s", c.Fates, VisaOnly, Mixed)
	case c.Concurrency < 1 || c.Concurrency > maxConcurrency:
		return fmt.Errorf("--concurrency must be from 1 to %d", maxConcurrency)
	}
	return nil
}

// servers says how each server is called. No call goes through a proxy, whose delay would pass for the pipeline's.
func (c Config) servers() (orders, deadLetters, provider apiclient.Config) {
	orders = apiclient.Config{Flag: "--url", URL: c.URL, Key: c.APIKey, NoProxy: true}
	orders.Connections = c.Concurrency + 1 // one for each sender, and one for the follower
	deadLetters = apiclient.Config{Flag: "--dead-letters-url", URL: c.DeadLettersURL, Key: c.AdminKey, NoProxy: true}
	provider = apiclient.Config{Flag: "--provider-url", URL: c.ProviderURL, Key: c.AdminKey, NoProxy: true}
	return orders, deadLetters, provider
}

func (c Config) endless() bool {
	return c.Orders == 0 && c.Duration == 0
}

func (c Config) withDefaults() Config {
	base := func(address string) string { return strings.TrimRight(strings.TrimSpace(address), "/") }
	c.URL = base(c.URL)
	c.DeadLettersURL = cmp.Or(base(c.DeadLettersURL), c.URL)
	c.ProviderURL = cmp.Or(base(c.ProviderURL), c.URL+"/provider")
	c.AdminKey = strings.TrimSpace(c.AdminKey)
	c.APIKey = cmp.Or(strings.TrimSpace(c.APIKey), c.AdminKey)
	c.Fates = strings.ToLower(strings.TrimSpace(c.Fates))
	if c.endless() {
		c.Fates = cmp.Or(c.Fates, Mixed)
	}
	c.Fates = cmp.Or(c.Fates, VisaOnly)
	c.Concurrency = cmp.Or(c.Concurrency, 256)
	c.StallTimeout = cmp.Or(c.StallTimeout, 2*time.Minute)
	c.pollInterval = cmp.Or(c.pollInterval, time.Second)
	return c
}
