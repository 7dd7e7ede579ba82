package gateway

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"
)

// Config says what the gateway serves, and how much of it.
type Config struct {
	WriteTopics []string `name:"gateway-write" default:"orders" placeholder:"TOPIC" help:"Topics that callers may write to, without --topic-prefix. Default: orders."`
	ReadTopics  []string `name:"gateway-read" default:"payments" placeholder:"TOPIC" help:"Topics that callers may read, without --topic-prefix. Default: payments."`
	KeyField    string   `name:"gateway-key-field" default:"order_id" help:"A value's field that is also its record's key: a missing key is taken from it, another key is refused."`
	PublicURL   string   `name:"gateway-public-url" placeholder:"URL" help:"The gateway's address behind a proxy, for base_uri. Default: the one that the caller used."`

	MaxBodyBytes int           `name:"gateway-max-bytes" default:"1048576" help:"Largest request, and the size at which a fetch is cut."`
	Transactions int           `name:"gateway-transactions" default:"8" help:"Produce requests written at once."`
	MaxInstances int           `name:"gateway-max-instances" default:"64" help:"Consumer instances that may exist at once."`
	IdleTimeout  time.Duration `name:"gateway-idle-timeout" default:"5m" help:"How long an unused consumer instance lives."`
}

// validName covers topics, groups and instances. Each is safe in a URL's path.
var validName = regexp.MustCompile(`^[a-zA-Z0-9_-][a-zA-Z0-9._-]{0,127}$`)

const nameRule = "takes up to 128 letters, digits, dots, dashes and underscores, with no dot first"

// Validate names the first setting that is wrong.
func (c Config) Validate() error {
	for _, topic := range append(names(c.WriteTopics), names(c.ReadTopics)...) {
		if !validName.MatchString(topic) {
			return fmt.Errorf("a topic in --gateway-write or --gateway-read %s, not %q", nameRule, topic)
		}
	}
	if c.PublicURL != "" {
		u, err := url.Parse(c.PublicURL)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || strings.ContainsAny(c.PublicURL, "@?#") {
			return errors.New("--gateway-public-url must look like https://pay.example.com/gateway")
		}
	}
	switch {
	case c.MaxBodyBytes < 1<<10 || c.MaxBodyBytes > 64<<20:
		return fmt.Errorf("--gateway-max-bytes must be from 1024 to %d, not %d", 64<<20, c.MaxBodyBytes)
	case c.Transactions < 1 || c.Transactions > 256:
		return fmt.Errorf("--gateway-transactions must be from 1 to 256, not %d", c.Transactions)
	case c.MaxInstances < 0:
		return fmt.Errorf("--gateway-max-instances cannot be %d", c.MaxInstances)
	case c.IdleTimeout < time.Second:
		return fmt.Errorf("--gateway-idle-timeout must be at least 1s, not %s", c.IdleTimeout)
	}
	return nil
}

// names drops the spaces and empty items of a list from the command line.
func names(list []string) []string { return strings.Fields(strings.Join(list, " ")) }
