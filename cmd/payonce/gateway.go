package main

import (
	"context"
	"strings"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/schemas"
	"example.com/payonce/services/gateway"
)

// gatewayFlags are the gateway's own, which the demo takes too.
type gatewayFlags struct {
	Config gateway.Config `embed:"" group:"Gateway"`
}

type gatewayCommand struct {
	Gateway  gatewayFlags           `embed:""`
	Kafka    kafka.Config           `embed:"" group:"Kafka"`
	Registry schemas.RegistryConfig `embed:"" group:"Schema Registry"`
	Process  processFlags           `embed:""`

	// Every service takes the same connection flags, so one list can start them all.
	Database    string `hidden:""`
	ProviderURL string `name:"provider-url" hidden:""`
	RetryDelays string `name:"retry-delays" hidden:""`
}

func (c *gatewayCommand) Run(ctx context.Context) error {
	return c.Process.serve(ctx, "gateway", "127.0.0.1:8086", func(p *process) error {
		registry, err := reach(ctx, c.Kafka, c.Registry)
		if err != nil {
			return err
		}
		for topic := range strings.FieldsSeq(strings.Join(c.Gateway.Config.WriteTopics, " ")) {
			c.Kafka.Topics = append(c.Kafka.Topics, c.Kafka.Name(topic))
		}
		if len(c.Kafka.Topics) > 0 {
			p.watchTransactions(c.Kafka)
		}
		return c.Gateway.add(ctx, p, parts{kafka: c.Kafka, registry: registry}, p.server)
	})
}

func (f gatewayFlags) add(ctx context.Context, p *process, on parts, routes *httpserve.Server) error {
	s, err := gateway.New(ctx, f.Config, gateway.Deps{Kafka: on.kafka, Registry: on.registry, Logger: p.log, Metrics: p.metrics})
	if err != nil {
		return err
	}
	s.Mount(routes)
	p.tasks = append(p.tasks, s.Run)
	return nil
}
