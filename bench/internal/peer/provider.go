// Package peer is what the Go peers have in common: a lean provider client that
// keeps its connections, a database pool, and the safe charge. None holds a peer back.
package peer

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// poolSize lets enough commits wait together to share their fsync.
const poolSize = 32

// OpenPool connects to PostgreSQL.
func OpenPool(ctx context.Context, databaseURL string) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(databaseURL)
	if err != nil {
		return nil, err
	}
	cfg.MinConns, cfg.MaxConns = poolSize, poolSize
	return pgxpool.NewWithConfig(ctx, cfg)
}

// Order is what is to be charged.
type Order struct {
	ID            string `json:"id"`
	CustomerID    string `json:"customer_id"`
	Amount        int64  `json:"amount"`
	Currency      string `json:"currency"`
	PaymentMethod string `json:"payment_method"`
}

// Provider makes the two calls of a payment. The order's id makes each safe to repeat.
type Provider struct {
	base   string
	client *http.Client
}

// NewProvider returns a client of the mock provider.
func NewProvider(baseURL string) *Provider {
	return &Provider{base: baseURL + "/v1/payment_intents", client: &http.Client{
		Timeout:   5 * time.Second,
		Transport: &http.Transport{MaxIdleConnsPerHost: 8192, DisableCompression: true},
	}}
}

// Create makes an intent, and returns its id.
func (p *Provider) Create(ctx context.Context, o Order) (string, error) {
	form := fmt.Sprintf("amount=%d&currency=%s&payment_method=%s&payment_method_types[0]=card&metadata[order_id]=%s",
		o.Amount, url.QueryEscape(strings.ToLower(o.Currency)), url.QueryEscape(o.PaymentMethod), url.QueryEscape(o.ID))
	created, err := p.post(ctx, "", "create-"+o.ID, form)
	return created.ID, err
}

// Confirm charges the intent.
func (p *Provider) Confirm(ctx context.Context, intentID string, o Order) error {
	form := "off_session=true&payment_method=" + url.QueryEscape(o.PaymentMethod)
	confirmed, err := p.post(ctx, "/"+url.PathEscape(intentID)+"/confirm", "confirm-"+o.ID, form)
	if err == nil && confirmed.Status != "succeeded" {
		return fmt.Errorf("intent %s is %s", intentID, confirmed.Status)
	}
	return err
}

type intent struct {
	ID     string `json:"id"`
	Status string `json:"status"`
}

func (p *Provider) post(ctx context.Context, path, key, form string) (answer intent, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.base+path, strings.NewReader(form))
	if err != nil {
		return answer, err
	}
	req.Header = http.Header{
		"Authorization":   {"Bearer sk_test_peer"},
		"Content-Type":    {"application/x-www-form-urlencoded"},
		"Idempotency-Key": {key},
	}
	res, err := p.client.Do(req)
	if err != nil {
		return answer, err
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err != nil {
		return answer, err
	}
	if res.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("the provider answered %s", res.Status)
	}
	err = json.Unmarshal(body, &answer)
	return answer, err
}
