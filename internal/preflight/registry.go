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
		{"the registry has this build's schema for commands", func(ctx context.Context) error {
			return schemas.CheckRegistered[schemas.PaymentCommand](ctx, registry, cluster.Name(kafka.CommandsTopic))
		}},
		{"the registry has this build's schema for events", func(ctx context.Context) error {
			return schemas.CheckRegistered[schemas.PaymentEvent](ctx, registry, cluster.Name(kafka.EventsTopic))
		}},
	}
}
