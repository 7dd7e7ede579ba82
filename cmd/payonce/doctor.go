package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/preflight"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/schemas"
	"example.com/payonce/services/order"
	"example.com/payonce/services/payment"
)

type doctorCommand struct {
	Services    []string `placeholder:"NAME" help:"Check only what these need: order, payment or retry. Use it for a service that has a database or a Kafka user of its own. Default: all three."`
	BeforeSetup bool     `env:"-" help:"Only warn of the topics, schemas and tables that setup has yet to make."`
	JSON        bool     `name:"json" help:"Print each check as a line of JSON."`

	Payment payment.Config `embed:"" group:"Provider"`
	Parts   partsFlags     `embed:""`
}

func (c *doctorCommand) Run(ctx context.Context) error {
	services, err := c.services()
	if err != nil {
		return usageError{err}
	}
	slog.SetDefault(slog.New(slog.DiscardHandler)) // the report says it all

	// A part that cannot be opened fails its own check. That skips the others which would use it.
	p := parts{kafka: c.Parts.Kafka, chain: kafka.PaymentChain(c.Parts.RetryDelays)}
	var registryErr, databaseErr error
	p.registry, registryErr = schemas.NewRegistry(c.Parts.Registry)
	if p.db, databaseErr = database.OpenToInspect(ctx, c.Parts.Database); databaseErr == nil {
		defer p.db.Close()
	}
	checks := c.checks(p, needsOf(p.chain, services...))
	for i, check := range checks {
		if err := map[string]error{"registry": registryErr, "database": databaseErr}[check.Name]; err != nil {
			checks[i].Run = func(context.Context) (string, error) { return "", err }
		}
	}
	return c.print(ctx, checks)
}

func (c *doctorCommand) services() (services []string, err error) {
	for _, typed := range c.Services {
		service := strings.ToLower(strings.TrimSpace(typed))
		if !slices.Contains(pipelineServices, service) {
			return nil, fmt.Errorf("--services takes a list of %s, not %q", strings.Join(pipelineServices, ", "), typed)
		}
		services = append(services, service)
	}
	if len(services) == 0 {
		return pipelineServices, nil
	}
	return services, nil
}

func (c *doctorCommand) checks(p parts, needs needs) []preflight.Check {
	deps := quietPipeline(p).paymentDeps(false)
	stores := func() (stores []recovery.Store) {
		if needs.orders {
			stores = append(stores, order.NewStore(order.Deps{DB: p.db, Kafka: p.kafka, Chain: p.chain, Logger: deps.Logger}))
		}
		if needs.charges {
			stores = append(stores, payment.NewStore(deps))
		}
		return stores
	}
	cluster := preflight.NewKafka(p.kafka, p.chain)
	return slices.Concat(
		[]preflight.Check{preflight.Cluster(p.kafka)},
		cluster.Brokers(),
		cluster.Topics(),
		[]preflight.Check{cluster.Replicas(), cluster.TopicRights(needs.kafka)},
		cluster.CoordinatorRights(needs.kafka),
		[]preflight.Check{preflight.Registry(p.registry), preflight.Schemas(p.registry, p.kafka), preflight.Compatibility(p.registry, p.kafka)},
		preflight.Database(p.db),
		preflight.Durability(p.db),
		[]preflight.Check{
			preflight.DatabaseClock(p.db), preflight.Tables(p.db, needs.tables...), preflight.TableRights(p.db, needs.tables...),
			preflight.Owners(stores),
		},
		c.providerChecks(deps, needs),
	)
}

func (c *doctorCommand) providerChecks(deps payment.Deps, needs needs) []preflight.Check {
	provider := preflight.Provider{Adapter: deps.Adapter(c.Payment), Timeout: c.Payment.ProviderTimeout}
	checks := []preflight.Check{provider.Key(), provider.Reads(), provider.Clock(), {
		Name: "ledger", Needs: []string{"provider", "pooling"},
		Run: func(ctx context.Context) (string, error) { return payment.DescribeLedger(ctx, c.Payment, deps) },
	}}
	var defaults payment.Config
	unset := kong.ApplyDefaults(&defaults) == nil && deps.Provider == nil &&
		c.Payment.ProviderURL == defaults.ProviderURL && c.Payment.ProviderKey == defaults.ProviderKey
	switch {
	case !needs.charges:
		return preflight.Skip("the order service does not call the provider", checks...)
	case unset && len(c.Services) == 0:
		return preflight.Skip("no --provider-url or --provider-key is set; to check the mock at their defaults, add --services payment", checks...)
	}
	return checks
}

// print returns an error if a check has failed.
func (c *doctorCommand) print(ctx context.Context, checks []preflight.Check) error {
	counts, needSetup := map[preflight.Status]int{}, 0
	report := preflight.Report{BeforeSetup: c.BeforeSetup}
	for result := range report.Run(ctx, checks...) {
		counts[result.Status]++
		if result.NeedsSetup {
			needSetup++
		}
		if !c.JSON {
			fmt.Printf("%-8s %-20s %s\n", result.Status, result.Check, result.Detail)
		} else if err := printJSONLine(result); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return errors.New("interrupted before every check was made")
	}
	failed := counts[preflight.Failed]
	if !c.JSON {
		fmt.Printf("\n%d ok, %d to look at, %d failed, %d unknown, %d skipped\n",
			counts[preflight.OK], counts[preflight.Warned], failed, counts[preflight.Unknown], counts[preflight.Skipped])
	}
	switch {
	case failed == 0:
		return nil
	case failed == needSetup && !c.BeforeSetup:
		return errors.New("all that failed is what setup makes: run `payonce setup`, and then this again")
	}
	return fmt.Errorf("%d of %d checks failed", failed, len(checks))
}
