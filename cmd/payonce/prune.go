package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/prune"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/services/order"
	"example.com/payonce/services/payment"
)

type pruneCommand struct {
	OlderThan string `required:"" placeholder:"AGE" help:"How long an order must have been finished, such as 400d. At least 30d. Its idempotency key is forgotten with it, and it can no longer be refunded here."`
	DryRun    bool   `help:"Count what would be deleted, and change nothing."`

	Stores storesFlags `embed:""`
}

func (c *pruneCommand) Run(ctx context.Context) error {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	cutoff, err := c.cutoff()
	if err != nil {
		return usageError{err}
	}
	orders, ledger, closeAll, err := c.Stores.connect(ctx)
	if err != nil {
		return err
	}
	defer closeAll()
	if err := kafka.CheckTopics(ctx, ledger.kafka, ledger.chain.Listed().Topics()...); err != nil {
		return err
	}

	cfg := prune.Config{Cutoff: cutoff, DryRun: c.DryRun}
	if cfg.Orders, err = order.NewPruning(ctx, order.Deps{DB: orders.db, Kafka: orders.kafka, Chain: orders.chain, Logger: slog.Default()}); err != nil {
		return err
	}
	if cfg.Ledger, err = payment.NewPruning(ctx, payment.Deps{DB: ledger.db, Kafka: ledger.kafka, Chain: ledger.chain}); err != nil {
		return err
	}
	if cfg.Letters, err = deadletter.NewPruning(ctx, ledger.db); err != nil {
		return err
	}
	summary, err := prune.Run(ctx, cfg)
	if err == nil || summary.Orders+summary.Payments > 0 {
		c.print(summary)
	}
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted: nothing is half deleted, and the next run goes on")
	}
	return err
}

func (c *pruneCommand) cutoff() (time.Time, error) {
	cutoff, err := httpserve.ParseWhen(c.OlderThan)
	if err != nil {
		return cutoff, fmt.Errorf("--older-than takes days or weeks, such as 400d or 52w, and not %.40q", c.OlderThan)
	}
	if time.Since(cutoff) >= recovery.LeastPruneAge {
		return cutoff, nil
	}
	return cutoff, fmt.Errorf("--older-than %.40q is not safe: give at least 30d, since a refund can fail for that long, and a recovery needs the last 14 days", c.OlderThan)
}

func (c *pruneCommand) print(s prune.Summary) {
	verb := "Deleted"
	if c.DryRun {
		verb = "Would delete"
	}
	fmt.Printf("%s what was finished before %s:\n", verb, s.Cutoff.Format(time.RFC3339))
	fmt.Printf("%10d orders\n%10d payments\n%10d dead letters\n%10d bulk jobs\n%10d entries of activity\n", s.Orders, s.Payments, s.Letters, s.Jobs, s.Activity)
	if s.Kept > 0 {
		fmt.Printf("Payments of that age that stay, for a later refund, a dispute or an order that has yet to finish: %d\n", s.Kept)
	}
}
