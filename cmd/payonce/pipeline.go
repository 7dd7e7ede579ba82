package main

import (
	"context"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/preflight"
	"example.com/payonce/provider"
	"example.com/payonce/services/order"
	"example.com/payonce/services/payment"
	"example.com/payonce/services/retry"
	"example.com/payonce/txkafka"
)

// pipelineFlags are those of the three services that make up the pipeline.
type pipelineFlags struct {
	Parts   partsFlags   `embed:""`
	Tuning  kafka.Tuning `embed:"" group:"Consumers"`
	Process processFlags `embed:""`
}

// pipeline adds services to a process.
type pipeline struct {
	*process
	parts
	tuning txkafka.Tuning
}

func (f pipelineFlags) serve(ctx context.Context, command, defaultListen string, wire func(pipeline) error) error {
	return f.Process.serve(ctx, command, defaultListen, func(p *process) error {
		parts, err := f.Parts.connectFor(ctx, p, command)
		if err != nil {
			return err
		}
		parts.kafka.Topics = parts.topics()
		p.watchTransactions(parts.kafka, parts.transactionalGroups()...)
		return wire(pipeline{p, parts, txkafka.Tuning(f.Tuning)})
	})
}

type orderCommand struct {
	Order    order.Config  `embed:"" group:"Orders"`
	Pipeline pipelineFlags `embed:""`

	// Every service takes the same connection flags, so one list can start them all.
	ProviderURL string `name:"provider-url" hidden:""`
}

func (c *orderCommand) Run(ctx context.Context) error {
	return c.Pipeline.serve(ctx, "order", "127.0.0.1:8080", func(p pipeline) error {
		_, err := p.addOrder(ctx, c.Order, p.newAdapter(payment.Config{}))
		return err
	})
}

func (p pipeline) addOrder(ctx context.Context, cfg order.Config, adapter provider.Provider) (*order.Service, error) {
	s, err := order.New(ctx, cfg, order.Deps{
		DB: p.db, Kafka: p.kafka, Registry: p.registry, Tuning: p.tuning, Logger: p.log, Metrics: p.metrics,
		Chain: p.chain, Provider: order.RulesOf(adapter),
	})
	if err != nil {
		return nil, err
	}
	p.add(s)
	return s, s.Start(ctx)
}

// chargingFlags are those of the commands that charge orders.
type chargingFlags struct {
	payment.Config `embed:""`

	StartPaused bool `name:"start-paused" help:"Pause charging, in every process, before this one takes an order. PUT /v1/charging resumes it."`
}

type paymentCommand struct {
	Payment  chargingFlags `embed:"" group:"Provider"`
	Pipeline pipelineFlags `embed:""`
}

func (c *paymentCommand) Run(ctx context.Context) error {
	return c.Pipeline.serve(ctx, "payment", "127.0.0.1:8082", func(p pipeline) error {
		_, err := p.addPayment(ctx, c.Payment, p.paymentDeps(true))
		return err
	})
}

func (p pipeline) addPayment(ctx context.Context, flags chargingFlags, deps payment.Deps) (*payment.Service, error) {
	deps.StartPaused = flags.StartPaused
	s, err := payment.New(ctx, flags.Config, deps)
	if err != nil {
		return nil, err
	}
	p.add(s)
	checks := preflight.Provider{Adapter: deps.Adapter(flags.Config), Timeout: flags.ProviderTimeout}
	p.advise(checks.Clock())
	return s, s.Start(ctx)
}

// paymentDeps is the one place that can name a provider other than Stripe. Every command gets its adapter from here.
func (p pipeline) paymentDeps(consumeOrders bool) payment.Deps {
	return payment.Deps{
		DB: p.db, Kafka: p.kafka, Registry: p.registry, Tuning: p.tuning, Logger: p.log, Metrics: p.metrics,
		Chain: p.chain, ConsumeOrders: consumeOrders,
	}
}

// newAdapter makes the provider that paymentDeps names, or else Stripe as cfg says, for a command that charges nothing.
func (p pipeline) newAdapter(cfg payment.Config) provider.Provider {
	return p.paymentDeps(false).Adapter(cfg)
}

type retryCommand struct {
	Retry    retry.Config  `embed:"" group:"Retries"`
	Payment  chargingFlags `embed:"" group:"Provider"`
	Pipeline pipelineFlags `embed:""`
}

func (c *retryCommand) Run(ctx context.Context) error {
	return c.Pipeline.serve(ctx, "retry", "127.0.0.1:8083", func(p pipeline) error {
		deps := p.paymentDeps(false)
		deps.MaxResendAge = c.Retry.MaxReplayAge
		payments, err := p.addPayment(ctx, c.Payment, deps)
		if err != nil {
			return err
		}
		return p.addRetry(ctx, c.Retry, payments)
	})
}

func (p pipeline) addRetry(ctx context.Context, cfg retry.Config, payments *payment.Service) error {
	s, err := retry.New(ctx, cfg, retry.Deps{
		DB: p.db, Kafka: p.kafka, Tuning: p.tuning, Logger: p.log, Metrics: p.metrics,
		Chain: p.chain, Work: payments, Monitor: payments.Monitor(),
	})
	if err == nil {
		p.add(s)
	}
	return err
}
