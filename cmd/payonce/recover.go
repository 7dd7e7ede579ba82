package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/schemas"
	"example.com/payonce/services/order"
	"example.com/payonce/services/payment"
)

type recoverCommand struct {
	DryRun          bool   `help:"Print what differs, change nothing, and exit with 1 if anything does."`
	Since           string `env:"-" placeholder:"WHEN" help:"Also compare what happened from this time on: 2026-01-31T12:00:00Z, 2026-01-31, 90m or 7d."`
	ReplaceDatabase bool   `env:"-" help:"Fill a database that has not been used with these topics, and shut the former one out."`
	JSON            bool   `name:"json" help:"Print each change as a line of JSON."`

	Payment payment.Config `embed:"" group:"Provider"`
	Stores  storesFlags    `embed:""`
	Layout  kafka.Layout   `embed:"" group:"Kafka"`
}

func (c *recoverCommand) Run(ctx context.Context) error {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	since, err := c.since()
	if err != nil {
		return err
	}
	orderParts, ledgerParts, closeAll, err := c.Stores.connect(ctx)
	if err != nil {
		return err
	}
	defer closeAll()
	deps := quietPipeline(ledgerParts).paymentDeps(false)

	// A wiped Kafka has no topics, and an empty database or an old backup lacks tables.
	if !c.DryRun {
		if err := payment.CheckLedger(ctx, c.Payment, deps); err != nil {
			return err
		}
		for _, p := range slices.CompactFunc([]parts{ledgerParts, orderParts}, func(a, b parts) bool { return a.db == b.db }) {
			if err := setUp(ctx, p, c.Layout); err != nil {
				return err
			}
		}
	}

	report := newRecoveryReport(c.JSON, c.DryRun)
	summary, err := mend(ctx, orderParts, deps, c.Payment, recovery.Config{
		Report: report, DryRun: c.DryRun, Since: since, OrderDatabaseNamed: c.Stores.OrderDatabase != "", ReplaceDatabase: c.ReplaceDatabase,
	})
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted: run this again, since an alarm stays until a run has finished")
	} else if err != nil {
		return err
	}
	report.finish(summary)
	switch {
	case c.DryRun && summary.Differs():
		return errors.New("the stores differ: run this again without --dry-run")
	case summary.Changes[recovery.NeedsPerson] > 0:
		return fmt.Errorf("what is marked %s above is left to you", recovery.NeedsPerson)
	}
	return nil
}

func (c *recoverCommand) since() (time.Time, error) {
	if c.Since == "" {
		return time.Now(), nil
	}
	since, err := httpserve.ParseWhen(c.Since)
	if err == nil && since.After(time.Now()) {
		err = errors.New("lies in the future")
	}
	if err != nil {
		return since, fmt.Errorf("--since %w", err)
	}
	return since, nil
}

// quietPipeline is for services that are made only to be asked, and are never run.
func quietPipeline(p parts) pipeline {
	return pipeline{process: &process{log: slog.Default(), metrics: prometheus.NewRegistry()}, parts: p}
}

// mend plugs the services into cfg, and runs the recovery.
func mend(ctx context.Context, orderParts parts, deps payment.Deps, provider payment.Config, cfg recovery.Config) (summary recovery.Summary, err error) {
	provider.ReplayShare = 1 // no payment competes with it for the rate limit
	deps.ConsumeOrders, deps.Metrics = false, prometheus.NewRegistry()
	payments, err := payment.New(ctx, provider, deps)
	if err != nil {
		return summary, err
	}
	orders, err := order.NewRecovery(ctx, order.Deps{DB: orderParts.db, Kafka: deps.Kafka, Chain: deps.Chain, Logger: deps.Logger})
	if err != nil {
		return summary, err
	}
	letters, err := deadletter.NewRecovery(ctx, deadletter.Deps{
		DB: deps.DB, Kafka: deps.Kafka, Chain: deps.Chain, Work: payments.RecoveryWork(), Monitor: payments.Monitor(), Logger: deps.Logger, Metrics: deps.Metrics,
	})
	if err != nil {
		return summary, err
	}
	cfg.Orders, cfg.Ledger, cfg.Letters = orders, payments.Recovery(), letters
	if cfg.Events, err = schemas.NewCodec[schemas.OrderCreated](ctx, deps.Registry, deps.Kafka.Name(kafka.OrdersTopic)); err != nil {
		return summary, err
	}
	if cfg.Results, err = schemas.NewCodec[schemas.PaymentCompleted](ctx, deps.Registry, deps.Kafka.Name(kafka.PaymentsTopic)); err != nil {
		return summary, err
	}
	if cfg.Commands, err = schemas.NewCodec[schemas.PaymentCommand](ctx, deps.Registry, deps.Kafka.Name(kafka.CommandsTopic)); err != nil {
		return summary, err
	}
	if cfg.Updates, err = schemas.NewCodec[schemas.PaymentEvent](ctx, deps.Registry, deps.Kafka.Name(kafka.EventsTopic)); err != nil {
		return summary, err
	}
	return recovery.Recover(ctx, cfg)
}
