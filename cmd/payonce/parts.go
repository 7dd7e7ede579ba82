package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/preflight"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
)

// partsFlags say where the pipeline's parts are.
type partsFlags struct {
	Kafka       kafka.Config           `embed:"" group:"Kafka"`
	RetryDelays delays                 `name:"retry-delays" default:"${retry_delays=10s,1m}" group:"Kafka" help:"One delay for each retry topic. Give setup and every service the same list."`
	Registry    schemas.RegistryConfig `embed:"" group:"Schema Registry"`
	Database    database.Config        `embed:"" group:"Database"`
}

// parts are connected and were reachable a moment ago.
type parts struct {
	kafka    kafka.Config
	chain    retrytopic.Chain
	registry *schemas.Registry
	db       *database.DB
}

// connect fails with one line about the first part that cannot be used. Once a
// service is running, it waits out their outages instead.
func (f partsFlags) connect(ctx context.Context) (parts, error) {
	p := parts{kafka: f.Kafka, chain: kafka.PaymentChain(f.RetryDelays)}
	var err error
	if p.registry, err = reach(ctx, f.Kafka, f.Registry); err != nil {
		return p, err
	}
	leftovers, err := kafka.RetryTopicsFrom(ctx, f.Kafka, len(f.RetryDelays))
	if err != nil {
		return p, err
	}
	p.chain = p.chain.WithLeftovers(leftovers)
	p.db, err = openDatabase(ctx, f.Database)
	return p, err
}

// openDatabase connects, and checks that the database can be used.
func openDatabase(ctx context.Context, cfg database.Config) (*database.DB, error) {
	db, err := database.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if err := preflight.Run(ctx, slog.Default(), preflight.Database(db)...); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// reach checks that Kafka and the registry answer, and returns the registry's client.
func reach(ctx context.Context, cluster kafka.Config, cfg schemas.RegistryConfig) (*schemas.Registry, error) {
	if err := preflight.Run(ctx, slog.Default(), preflight.Cluster(cluster)); err != nil {
		return nil, err
	}
	registry, err := schemas.NewRegistry(cfg)
	if err != nil {
		return nil, err
	}
	return registry, preflight.Run(ctx, slog.Default(), preflight.Registry(registry))
}

// connectFor connects for a service, which needs setup to have been run. Name it if it is one of the pipeline's three.
func (f partsFlags) connectFor(ctx context.Context, proc *process, service ...string) (parts, error) {
	p, err := f.connect(ctx)
	if err != nil {
		return p, err
	}
	proc.onClose(func() { _ = p.db.Close() })
	cluster, needs := preflight.NewKafka(p.kafka, p.chain), needsOf(p.chain, service...)
	proc.advise(slices.Concat(
		cluster.Brokers(), preflight.Durability(p.db),
		[]preflight.Check{
			cluster.Replicas(), cluster.TopicRights(needs.kafka), preflight.Compatibility(p.registry, p.kafka),
			preflight.TableRights(p.db, needs.tables...), preflight.DatabaseClock(p.db),
		})...)
	return p, preflight.Run(ctx, proc.log, append(cluster.Topics(), preflight.Schemas(p.registry, p.kafka))...)
}

// advise makes checks that can only warn. They run once the process has started, so that they cost it no time.
func (p *process) advise(checks ...preflight.Check) {
	p.tasks = append(p.tasks, func(ctx context.Context) error {
		preflight.Advise(ctx, p.log, checks...)
		return nil
	})
}

// delays is a list such as "10s, 1m".
type delays []time.Duration

func (d *delays) UnmarshalText(list []byte) error {
	*d = nil
	for item := range strings.SplitSeq(string(list), ",") {
		delay, err := time.ParseDuration(strings.ToLower(strings.TrimSpace(item)))
		if err != nil {
			return fmt.Errorf("%q is not a delay: write a list such as 10s,1m,24h", item)
		}
		*d = append(*d, delay)
	}
	return kafka.CheckRetryDelays(*d)
}
