package main

import (
	"cmp"
	"context"

	"github.com/alecthomas/kong"

	"example.com/payonce/internal/apiclient"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/services/audit"
	"example.com/payonce/services/payment"
)

// auditPart is the audit's entry in optionalParts.
type auditPart struct {
	Audit audit.Config `embed:"" group:"Audit"`
}

func (*auditPart) command() any {
	return &struct {
		Audit auditCommand `cmd:"" group:"Services" help:"Name any order that is lost, duplicated, or wrongly charged or refunded: once, or with --serve."`
	}{}
}

// addToDemo gives the audit database connections of its own, and on SQLite a file
// of its own, so that the pipeline never waits for it.
func (a *auditPart) addToDemo(ctx context.Context, demo *demoWiring) (err error) {
	store := demo.flags.Pipeline.Parts.Database
	if !demo.db.Postgres() {
		store.URL += "-audit"
	}
	deps := auditDeps(demo.parts)
	if deps.DB, err = database.Open(ctx, store); err != nil {
		return err
	}
	demo.onClose(func() { _ = deps.DB.Close() })

	keys := demo.flags.Pipeline.Process.HTTP
	deps.OrdersURL, deps.OrdersKey = demo.url, cmp.Or(keys.APIKey, keys.AdminKey)
	deps.RetryURL, deps.RetryKey = demo.url, keys.AdminKey
	deps.Provider, deps.Deployment = demo.adapter, demo.flags.Payment.Deployment
	demo.auditURL = demo.url
	demo.apis = append(demo.apis, address{"Audit", demo.url + "/v1/audit"})
	return addAudit(ctx, demo.process, a.Audit, deps)
}

type auditCommand struct {
	Serve bool   `help:"Keep auditing, and serve GET /v1/audit. Without it, check once: exit with 0 when clean, 1 with findings or orders that it cannot judge, 2 when a source cannot be read."`
	URL   string `name:"url" default:"http://127.0.0.1:8080" help:"A running audit or demo to ask for its report. Used when it is on the command line, or there is no --brokers."`
	JSON  bool   `name:"json" help:"Print the report as JSON."`
	All   bool   `help:"Instead of the report, print every finding and unjudged order as a line of JSON, worst first."`

	Findings findingFlags `embed:"" group:"Findings"`

	OrdersURL   string `name:"orders-url" default:"http://127.0.0.1:8080" group:"Audit" help:"Base URL of the order API, which is sent --api-key."`
	RetryURL    string `name:"retry-url" placeholder:"URL" group:"Audit" help:"Base URL of the retry process that keeps the dead letters, which is sent --admin-key. Without it the dead-letter store is not checked."`
	ProviderURL string `name:"provider-url" default:"http://127.0.0.1:8090" group:"Audit" help:"Base URL of the payment provider."`
	ProviderKey string `name:"provider-key" secret:"" default:"sk_test_payonce" group:"Audit" help:"Key for the provider. It needs only to read PaymentIntents and Refunds."`
	Deployment  string `name:"deployment" placeholder:"NAME" group:"Audit" help:"Name that the pipeline's intents bear at the provider. Default: the topic prefix, or else \"default\"."`

	Audit   audit.Config `embed:"" group:"Audit"`
	Parts   partsFlags   `embed:""`
	Process processFlags `embed:""`

	ask               bool // --url was typed, which outranks a PAYONCE_BROKERS that the shell exports
	resolving, paging bool // --resolve or --limit was typed, even if with an empty value
}

// AfterApply notes how the flags were given.
func (c *auditCommand) AfterApply(parsed *kong.Context) error {
	c.ask, c.resolving, c.paging = typed(parsed, "url"), typed(parsed, "resolve"), typed(parsed, "limit")
	return nil
}

func (c *auditCommand) Run(ctx context.Context) error {
	switch err := c.checkFlags(); {
	case err != nil:
		return auditError{err, auditUnread}
	case c.Serve:
		return c.serve(ctx)
	case c.resolving:
		return c.resolve(ctx)
	}
	return c.check(ctx)
}

func (c *auditCommand) serve(ctx context.Context) error {
	return c.Process.serve(ctx, "audit", "127.0.0.1:8084", func(p *process) error {
		parts, err := c.Parts.connectFor(ctx, p)
		if err != nil {
			return err
		}
		deps, err := c.deps(pipeline{process: p, parts: parts})
		if err != nil {
			return err
		}
		return addAudit(ctx, p, c.Audit, deps)
	})
}

// addAudit makes the audit's tables too, since it is optional and may have a database of its own.
func addAudit(ctx context.Context, p *process, cfg audit.Config, deps audit.Deps) error {
	if err := audit.Migrate(ctx, deps.DB); err != nil {
		return err
	}
	deps.Logger, deps.Metrics = p.log, p.metrics
	s, err := audit.New(ctx, cfg, deps)
	if err == nil {
		p.add(s)
	}
	return err
}

func (c *auditCommand) deps(p pipeline) (audit.Deps, error) {
	if err := (apiclient.Config{URL: c.ProviderURL, Flag: "--provider-url"}).Validate(); err != nil {
		return audit.Deps{}, err
	}
	deps := auditDeps(p.parts)
	deps.OrdersURL, deps.OrdersKey = c.OrdersURL, cmp.Or(c.Process.HTTP.APIKey, c.Process.HTTP.AdminKey)
	deps.RetryURL, deps.RetryKey = c.RetryURL, c.Process.HTTP.AdminKey
	deps.Provider = p.newAdapter(payment.Config{ProviderURL: c.ProviderURL, ProviderKey: c.ProviderKey})
	deps.Deployment = c.Deployment
	return deps, nil
}

// auditDeps leaves the APIs and the provider to its caller.
func auditDeps(p parts) audit.Deps {
	groups := map[string]string{kafka.OrdersTopic: kafka.PaymentGroup}
	for _, step := range p.chain.Retries {
		groups[step.Topic] = step.Topic
	}
	return audit.Deps{DB: p.db, Kafka: p.kafka, Registry: p.registry, Chain: p.chain, Groups: groups}
}
