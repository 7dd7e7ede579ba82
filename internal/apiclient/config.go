package apiclient

import (
	"fmt"
	"net/url"
	"strings"
	"time"
)

// Config says which server a Client calls, and how. Only URL and Flag are required.
type Config struct {
	// URL is the server's address, such as http://127.0.0.1:8080. It may end in a path.
	URL string
	// Flag is the flag that sets URL, such as "--url". The error for a bad URL names it.
	Flag string
	// Key is sent as a bearer token.
	Key string

	// Timeout bounds a whole call, up to the end of its answer. The default is 15 seconds.
	Timeout time.Duration
	// MaxAnswerBytes is the most that is read of an answer. The default is 16 MiB.
	MaxAnswerBytes int64
	// Connections is how many connections are kept for reuse. The default is 2. Set it to the number of calls that
	// run at once, or most of them will open a new connection.
	Connections int

	// AllowPassword accepts user:password@ in URL, for a proxy that asks for basic authentication. They are sent
	// only when there is no Key. Leave it off if anything but the Client might print URL.
	AllowPassword bool
	// NoProxy ignores HTTP_PROXY and HTTPS_PROXY.
	NoProxy bool
}

// Validate reports a URL that cannot be used. It does not repeat the URL, which may hold a password.
func (c Config) Validate() error {
	_, err := c.parseURL()
	return err
}

func (c Config) parseURL() (*url.URL, error) {
	address := strings.TrimRight(strings.TrimSpace(c.URL), "/")
	u, err := url.Parse(address)
	usable := err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && !strings.ContainsAny(address, "?#")
	switch {
	case usable && (u.User == nil || c.AllowPassword):
		return u, nil
	case c.AllowPassword:
		return nil, fmt.Errorf("%s must look like http://127.0.0.1:8080, without a query", c.Flag)
	default:
		return nil, fmt.Errorf("%s must look like http://127.0.0.1:8080, without a password or a query", c.Flag)
	}
}
