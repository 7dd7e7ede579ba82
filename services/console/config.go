package console

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"
)

// Config says where the services are. The page does without any that is left out.
type Config struct {
	OrdersURL  string `name:"orders-url" placeholder:"URL" help:"Address of the order service."`
	RetryURL   string `name:"retry-url" placeholder:"URL" help:"Address of the retry process that keeps the dead letters."`
	PaymentURL string `name:"payment-url" placeholder:"URL" help:"Address of a payment process, whose breaker is shown. Default: --retry-url."`
	AuditURL   string `name:"audit-url" placeholder:"URL" help:"Address of the audit, which also gives the rates and backlogs."`
	MockURL    string `name:"mock-url" placeholder:"URL" help:"Address of the mock provider. With it, the page can send orders and switch faults."`
}

// Validate names the first address that cannot work, without repeating it: it may hold a password.
func (c Config) Validate() error {
	for _, s := range c.upstreams() {
		if s.base == "" {
			continue
		}
		u, err := url.Parse(s.base)
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || strings.ContainsAny(s.base, "?#") {
			return fmt.Errorf("%s must look like http://127.0.0.1:8080, with no password or query", s.flag())
		}
	}
	return nil
}

// An upstream is a service, and all that the page may ask of it.
type upstream struct {
	name   string // in the console's paths
	title  string // in sentences
	base   string // empty when it is absent
	routes []string
}

func (u upstream) flag() string { return "--" + u.name + "-url" }

func (c Config) upstreams() []upstream {
	clean := func(address string) string { return strings.TrimRight(strings.TrimSpace(address), "/") }

	orders := []string{
		"GET /v1/orders", "GET /v1/orders/{id}", "GET /metrics", "GET /readyz",
		"POST /v1/orders/{id}/cancel", "POST /v1/orders/{id}/capture", "POST /v1/orders/{id}/refunds", "GET /v1/orders/{id}/refunds",
		"GET /v1/activity/orders",
	}
	if clean(c.MockURL) != "" { // a button must never place an order with real money
		orders = append(orders, "POST /v1/orders")
	}
	return []upstream{
		{"orders", "order service", clean(c.OrdersURL), orders},
		{"retry", "retry service", clean(c.RetryURL), []string{
			"GET /v1/dead-letters", "GET /v1/dead-letters/summary", "GET /v1/dead-letters/{id}",
			"POST /v1/dead-letters/{id}/replay", "POST /v1/dead-letters/{id}/discard", "POST /v1/dead-letters/{id}/resolve",
			"POST /v1/dead-letters/replay", "POST /v1/dead-letters/discard",
			"GET /v1/dead-letters/jobs", "GET /v1/dead-letters/jobs/{id}", "POST /v1/dead-letters/jobs/{id}/cancel",
			"GET /v1/activity/dead-letters",
		}},
		{"payment", "payment service", cmp.Or(clean(c.PaymentURL), clean(c.RetryURL)), []string{
			"GET /v1/payments/{id}", "GET /v1/charging", "PUT /v1/charging", "GET /readyz",
			"GET /v1/payments/{id}/next-action", "POST /v1/refunds/{id}/resolve",
			"GET /v1/charges/{id}", "POST /v1/charges/{id}/refund", "GET /v1/activity/payments",
		}},
		{"audit", "audit", clean(c.AuditURL), []string{
			"GET /v1/audit", "GET /v1/audit/orders/{id}", "POST /v1/audit/refresh", "GET /v1/activity/audit",
			"GET /v1/audit/findings", "GET /v1/audit/findings.csv", "GET /v1/audit/findings/{id}", "POST /v1/audit/findings/{id}/resolve",
		}},
		{"mock", "mock provider", clean(c.MockURL), []string{"GET /mock/faults", "PUT /mock/faults"}},
	}
}
