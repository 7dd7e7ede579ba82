package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/preflight"
	"example.com/payonce/schemas"
	"example.com/payonce/services/order"
	"example.com/payonce/services/payment"
)

// migrations create and upgrade each service's own tables.
var migrations = []func(context.Context, *database.DB) error{
	order.Migrate,
	payment.Migrate,
	deadletter.Migrate,
}

type setupCommand struct {
	Parts  partsFlags   `embed:""`
	Layout kafka.Layout `embed:"" group:"Kafka"`
}

func (c *setupCommand) Run(ctx context.Context) error {
	parts, err := c.Parts.connect(ctx)
	if err != nil {
		return err
	}
	defer parts.db.Close()
	if err := setUp(ctx, parts, c.Layout); err != nil {
		return err
	}
	fmt.Println("Topics, schemas and tables are ready.")
	return nil
}

func setUp(ctx context.Context, p parts, layout kafka.Layout) error {
	chain := p.chain.Listed()
	if err := kafka.EnsureTopics(ctx, p.kafka, layout, kafka.PipelineTopics(len(chain.Retries))...); err != nil {
		return err
	}
	if err := preflight.Run(ctx, slog.Default(), preflight.NewKafka(p.kafka, chain).Topics()...); err != nil {
		return err
	}
	for _, topic := range chain.Topics() {
		err := schemas.Register[schemas.OrderCreated](ctx, p.registry, p.kafka.Name(topic))
		if topic != chain.Source && errors.Is(err, schemas.ErrMayNotRegister) {
			slog.InfoContext(ctx, "a topic's subject is left out: only other tools would use it", "topic", p.kafka.Name(topic))
		} else if err != nil {
			return err
		}
	}
	err := cmp.Or(
		schemas.Register[schemas.PaymentCompleted](ctx, p.registry, p.kafka.Name(kafka.PaymentsTopic)),
		schemas.Register[schemas.PaymentCommand](ctx, p.registry, p.kafka.Name(kafka.CommandsTopic)),
		schemas.Register[schemas.PaymentEvent](ctx, p.registry, p.kafka.Name(kafka.EventsTopic)),
	)
	if err != nil {
		return err
	}
	for _, migrate := range migrations {
		if err := migrate(ctx, p.db); err != nil {
			return err
		}
	}
	return deadletter.UpgradeOldLetters(ctx, p.db, payment.Hold)
}
