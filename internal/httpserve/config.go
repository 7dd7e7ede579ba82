package httpserve

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// Config says where a Server listens and who may call it.
type Config struct {
	Listen       string   `name:"listen" placeholder:"HOST:PORT" help:"Address to serve HTTP on. Each command has its own loopback default."`
	APIKey       string   `name:"api-key" secret:"" placeholder:"KEY" help:"Bearer key for the order routes. Required to serve them beyond loopback."`
	AdminKey     string   `name:"admin-key" secret:"" placeholder:"KEY" help:"Bearer key for the operator routes, which also opens the order routes. Required to serve operator routes beyond loopback."`
	AllowedHosts []string `name:"allowed-hosts" placeholder:"NAME" help:"Host names, besides localhost and IP addresses, that may reach routes without a key."`
	MemoryMiB    int      `name:"http-memory" default:"80" placeholder:"MIB" help:"Memory for connections and the requests and answers on them, in MiB. Past it, those that have waited longest for their clients are dropped. Default: 80."`

	SecondAPIKey   string `name:"second-api-key" secret:"" placeholder:"KEY" help:"Accepted like --api-key, while that is being changed. It is never sent."`
	SecondAdminKey string `name:"second-admin-key" secret:"" placeholder:"KEY" help:"Accepted like --admin-key, while that is being changed. It is never sent."`
}

// Validate reports the first setting that cannot work. It never repeats a key.
func (c Config) Validate() error {
	if c.Listen != "" {
		_, port, err := net.SplitHostPort(c.Listen)
		if err == nil {
			_, err = strconv.ParseUint(port, 10, 16)
		}
		if err != nil {
			return fmt.Errorf("--listen %q is not an address: use HOST:PORT, such as 127.0.0.1:8080", c.Listen)
		}
	}
	if c.MemoryMiB < 0 || c.MemoryMiB > 1<<20 {
		return fmt.Errorf("--http-memory is in MiB and must be from 1 to %d, not %d", 1<<20, c.MemoryMiB)
	}
	if err := cmp.Or(checkKeys("api-key", c.APIKey, c.SecondAPIKey), checkKeys("admin-key", c.AdminKey, c.SecondAdminKey)); err != nil {
		return err
	}
	for _, host := range c.AllowedHosts {
		if strings.ContainsAny(host, "/*@") {
			return fmt.Errorf("--allowed-hosts %q is not a host name: give a bare name, such as pay.example.com", host)
		}
	}
	return nil
}

func checkKeys(name, first, second string) error {
	// Without the first key the routes are open, whatever the second is.
	if first == "" && second != "" {
		return fmt.Errorf("--second-%s needs --%s", name, name)
	}
	return cmp.Or(checkKey("--"+name, first), checkKey("--second-"+name, second))
}

func checkKey(flag, key string) error {
	if strings.ContainsFunc(strings.TrimSpace(key), func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Errorf("%s must be printable ASCII without spaces, to fit in an Authorization header", flag)
	}
	// A blank key is a mistake in someone's script, not a wish to run without one.
	if key != "" && strings.TrimSpace(key) == "" {
		return fmt.Errorf("%s is blank: give a key or leave it out", flag)
	}
	return nil
}

// keyFor returns the key that guards an access level, and the flag that sets it.
func (c Config) keyFor(access Access) (key, flag string) {
	switch access {
	case Client:
		return c.APIKey, "--api-key"
	case Operator:
		return c.AdminKey, "--admin-key"
	default:
		return "", ""
	}
}
