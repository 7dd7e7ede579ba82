package main

import (
	"context"
	"strings"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/schemas"
	"example.com/payonce/services/gateway"
)

// gatewayPart is the gateway's entry in optionalParts.
type gatewayPart struct {
	Gateway gateway.Config `embed:"" group:"Gateway"`
}

func (*gatewayPart) command() any {
	return &struct {
		Gateway gatewayCommand `cmd:"" group:"Services" help:"Write and read topics over HTTP, with the Kafka REST Proxy's v2 API."`
	}{}
}

func (g *gatewayPart) addToDemo(ctx context.Context, demo *demoWiring) error {
	return addGateway(ctx, demo.process, g.Gateway, demo.parts, demo.server.Under("/gateway"))
}

type gatewayCommand struct {
	Gateway  gateway.Config         `embed:"" group:"Gateway"`
	Kafka    kafka.Config           `embed:"" group:"Kafka"`
	Registry schemas.RegistryConfig `embed:"" group:"Schema Registry"`
	Process  processFlags           `embed:""`

	// Every service takes the same connection flags, so one list can start them all.
	Database    string `secret:"" hidden:""`
	ProviderURL string `name:"provider-url" hidden:""`
	RetryDelays string `name:"retry-delays" hidden:""`
}

func (c *gatewayCommand) Run(ctx context.Context) error {
	return c.Process.serve(ctx, "gateway", "127.0.0.1:8086", func(p *process) error {
		registry, err := reach(ctx, c.Kafka, c.Registry)
		if err != nil {
			return err
		}
		for topic := range strings.FieldsSeq(strings.Join(c.Gateway.WriteTopics, " ")) {
			c.Kafka.Topics = append(c.Kafka.Topics, c.Kafka.Name(topic))
		}
		if len(c.Kafka.Topics) > 0 {
			p.watchTransactions(c.Kafka)
		}
		return addGateway(ctx, p, c.Gateway, parts{kafka: c.Kafka, registry: registry}, p.server)
	})
}

func addGateway(ctx context.Context, p *process, cfg gateway.Config, on parts, routes *httpserve.Server) error {
	s, err := gateway.New(ctx, cfg, gateway.Deps{Kafka: on.kafka, Registry: on.registry, Logger: p.log, Metrics: p.metrics})
	if err != nil {
		return err
	}
	s.Mount(routes)
	p.tasks = append(p.tasks, s.Run)
	return nil
}
