// Package kafkapeer is the handler of the Go peers that take the place of the payment service.
package kafkapeer

import (
	"context"
	"flag"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"example.com/payonce/bench/internal/peer"
	"example.com/payonce/schemas"
)

// Config says where a peer finds the trial's parts.
type Config struct{ Broker, Prefix, Registry, Database, Provider string }

// ParseFlags reads the command line, with any flags that the peer has declared itself.
func ParseFlags() (cfg Config) {
	flag.StringVar(&cfg.Broker, "broker", "", "Kafka's address")
	flag.StringVar(&cfg.Prefix, "prefix", "", "put before every topic and group")
	flag.StringVar(&cfg.Registry, "registry", "", "the schema registry's URL")
	flag.StringVar(&cfg.Database, "database", "", "PostgreSQL's URL")
	flag.StringVar(&cfg.Provider, "provider", "", "the mock provider's URL")
	flag.Parse()
	return cfg
}

// Charger turns a record of the orders topic into one for the payments topic.
type Charger struct {
	db       *pgxpool.Pool
	provider *peer.Provider
	orders   *schemas.Codec[schemas.OrderCreated]
	results  *schemas.Codec[schemas.PaymentCompleted]
}

// NewCharger connects to the registry and the database.
func NewCharger(ctx context.Context, cfg Config) (*Charger, error) {
	registry, err := schemas.NewRegistry(schemas.RegistryConfig{URL: cfg.Registry})
	if err != nil {
		return nil, err
	}
	c := &Charger{provider: peer.NewProvider(cfg.Provider)}
	if c.orders, err = schemas.NewCodec[schemas.OrderCreated](ctx, registry, cfg.Prefix+"orders"); err != nil {
		return nil, err
	}
	if c.results, err = schemas.NewCodec[schemas.PaymentCompleted](ctx, registry, cfg.Prefix+"payments"); err != nil {
		return nil, err
	}
	c.db, err = peer.OpenPool(ctx, cfg.Database)
	return c, err
}

// Charge returns the result, which the caller must publish before it acknowledges the order.
func (c *Charger) Charge(ctx context.Context, value []byte) (orderID string, result []byte, err error) {
	event, err := c.orders.Decode(ctx, value, nil)
	if err != nil {
		return "", nil, err
	}
	o := peer.Order{ID: event.OrderID, CustomerID: event.CustomerID, Amount: event.Amount, Currency: event.Currency, PaymentMethod: event.PaymentMethod}
	intentID, err := peer.Charge(ctx, c.db, c.provider, o, `UPDATE payments SET status = 'paid', settled_at = now() WHERE order_id = $1`)
	if err != nil {
		return "", nil, err
	}
	result, err = c.results.Encode(schemas.PaymentCompleted{
		OrderID: o.ID, Status: schemas.StatusPaid, Amount: o.Amount, Currency: o.Currency, ProviderRef: intentID, CompletedAt: time.Now(),
	})
	return o.ID, result, err
}
