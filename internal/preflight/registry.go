package preflight

import (
	"cmp"
	"context"
	"strings"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/schemas"
)

// Registry checks that the schema registry answers.
func Registry(registry *schemas.Registry) Check {
	return Check{Name: "registry", Run: func(ctx context.Context) (string, error) { return "answers", registry.Ping(ctx) }}
}

// Schemas checks that the registry has what setup registers, and lets us read it.
func Schemas(registry *schemas.Registry, cluster kafka.Config) Check {
	return Check{Name: "schemas", Needs: []string{"registry"}, Run: func(ctx context.Context) (string, error) {
		return "the registry has this build's schemas for orders, payments, commands and events", cmp.Or(
			schemas.CheckRegistered[schemas.OrderCreated](ctx, registry, cluster.Name(kafka.OrdersTopic)),
			schemas.CheckRegistered[schemas.PaymentCompleted](ctx, registry, cluster.Name(kafka.PaymentsTopic)),
			schemas.CheckRegistered[schemas.PaymentCommand](ctx, registry, cluster.Name(kafka.CommandsTopic)),
			schemas.CheckRegistered[schemas.PaymentEvent](ctx, registry, cluster.Name(kafka.EventsTopic)),
		)
	}}
}

// Compatibility checks that the registry would refuse a version whose records we cannot read.
func Compatibility(registry *schemas.Registry, cluster kafka.Config) Check {
	return Check{Name: "compatibility", Needs: []string{"schemas"}, Run: func(ctx context.Context) (string, error) {
		var lax []string
		var unread error
		for _, topic := range []string{kafka.OrdersTopic, kafka.PaymentsTopic, kafka.CommandsTopic, kafka.EventsTopic} {
			switch subject, level, err := schemas.LevelOf(ctx, registry, cluster.Name(topic)); {
			case err != nil:
				unread = unknown("the level of %s cannot be read, and should be %s (%w)", subject, schemas.SafeLevel, err)
			case level != schemas.SafeLevel:
				lax = append(lax, subject+" is "+level)
			}
		}
		if len(lax) > 0 {
			return "", worst(unread, warning("%s, so the registry may accept a version whose records we cannot read: set the level to %s with PUT /config/SUBJECT",
				strings.Join(lax, ", "), schemas.SafeLevel))
		}
		return "the subjects are " + schemas.SafeLevel, unread
	}}
}
