package preflight

import (
	"context"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/schemas"
)

// Registry checks the schema registry.
func Registry(registry *schemas.Registry) []Check {
	return []Check{{"the registry answers", registry.Ping}}
}

// Schemas checks that the registry has what setup registers, and lets us read it.
func Schemas(registry *schemas.Registry, cluster kafka.Config) []Check {
	return []Check{
		{"the registry has this build's schema for orders", func(ctx context.Context) error {
			return schemas.CheckRegistered[schemas.OrderCreated](ctx, registry, cluster.Name(kafka.OrdersTopic))
		}},
		{"the registry has this build's schema for payments", func(ctx context.Context) error {
			return schemas.CheckRegistered[schemas.PaymentCompleted](ctx, registry, cluster.Name(kafka.PaymentsTopic))
		}},
	}
}
