package httpserve

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
)

// Access says who may call a route. A level whose key is not set is open, on
// loopback only.
type Access int

const (
	// Public routes need no key.
	Public Access = iota
	// Client routes need --api-key or --admin-key.
	Client
	// Operator routes need --admin-key.
	Operator

	probe Access = -1
)

// guard decides whether a request may reach its route.
type guard struct {
	cfg          Config
	apiKeys      []secret
	adminKeys    []secret
	allowedHosts []string
	origins      http.CrossOriginProtection
	exposed      atomic.Bool // listening beyond loopback
}

func newGuard(cfg Config) *guard {
	g := &guard{
		cfg:       cfg,
		apiKeys:   []secret{newSecret(cfg.APIKey), newSecret(cfg.SecondAPIKey)},
		adminKeys: []secret{newSecret(cfg.AdminKey), newSecret(cfg.SecondAdminKey)},
	}
	for _, host := range cfg.AllowedHosts {
		g.allowedHosts = append(g.allowedHosts, hostName(strings.TrimSpace(host)))
	}
	return g
}

func (g *guard) check(access Access, r *http.Request) *Problem {
	if g.crossSite(r) {
		return &Problem{Status: http.StatusForbidden, Detail: "requests from pages on other sites are refused"}
	}
	key, flag := g.cfg.keyFor(access)
	switch {
	case key != "":
		return g.checkKey(access, flag, r)
	case flag != "" && g.exposed.Load():
		// Listen refuses this, but a route can be mounted after Listen.
		return &Problem{Status: http.StatusForbidden, Detail: "this route is closed until the server is given " + flag}
	default:
		return g.checkHost(access, r)
	}
}

// crossSite reports whether a page on another site made the request. Following
// a link is fine: the linking page never sees the answer.
func (g *guard) crossSite(r *http.Request) bool {
	if r.Header.Get("Sec-Fetch-Site") == "" && r.Header.Get("Origin") == "" {
		return false
	}
	if r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document" {
		return false
	}
	// CrossOriginProtection lets every read through, so judge reads as writes.
	write := *r
	write.Method = http.MethodPost
	return g.origins.Check(&write) != nil
}

func (g *guard) checkKey(access Access, flag string, r *http.Request) *Problem {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") {
		given := newSecret(token)
		if slices.ContainsFunc(g.adminKeys, given.equal) || access == Client && slices.ContainsFunc(g.apiKeys, given.equal) {
			return nil
		}
	}
	return &Problem{
		Status: http.StatusUnauthorized,
		Field:  "Authorization",
		Detail: "send the server's " + flag + " in the header Authorization: Bearer KEY",
	}
}

// checkHost stops DNS rebinding, in which a page points its own domain at this
// machine to become same-origin with it. The page's requests still carry that
// domain as Host.
func (g *guard) checkHost(access Access, r *http.Request) *Problem {
	host := hostName(r.Host)
	if isLocalOrIP(host) || slices.Contains(g.allowedHosts, host) {
		return nil
	}
	if (access == probe || g.exposed.Load()) && isServiceName(host) {
		return nil
	}
	return &Problem{
		Status: http.StatusForbidden,
		Field:  "Host",
		Detail: "this Host name is not allowed: use localhost or an IP address, or add the name to --allowed-hosts",
	}
}

// hostName drops the port, IPv6 brackets, letter case and a final dot.
func hostName(hostport string) string {
	host, _, err := net.SplitHostPort(hostport)
	if err != nil {
		host = strings.Trim(hostport, "[]")
	}
	return strings.TrimSuffix(strings.ToLower(host), ".")
}

func isLocalOrIP(host string) bool {
	if host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return true
	}
	_, err := netip.ParseAddr(host)
	return err == nil
}

// isServiceName recognises the names that containers call each other by.
// Nobody can register one on the internet.
func isServiceName(host string) bool {
	return !strings.Contains(host, ".") ||
		strings.HasSuffix(host, ".svc") ||
		strings.HasSuffix(host, ".cluster.local") ||
		strings.HasSuffix(host, ".internal")
}

// secret is a key's digest, so that comparing reveals neither content nor length.
type secret struct {
	set    bool
	digest [sha256.Size]byte
}

func newSecret(key string) secret {
	key = strings.TrimSpace(key)
	return secret{set: key != "", digest: sha256.Sum256([]byte(key))}
}

func (s secret) equal(other secret) bool {
	return s.set && subtle.ConstantTimeCompare(s.digest[:], other.digest[:]) == 1
}
