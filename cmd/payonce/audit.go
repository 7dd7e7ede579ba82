package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/alecthomas/kong"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/text"
	"example.com/payonce/services/audit"
)

type auditCommand struct {
	Serve bool   `help:"Keep auditing, and serve GET /v1/audit. Without it, check once: exit with 0 when clean, 1 with findings or orders that it cannot judge, 2 when a source cannot be read."`
	URL   string `name:"url" default:"http://127.0.0.1:8080" help:"A running audit or demo to ask for its report. Used when it is on the command line, or there is no --brokers."`
	JSON  bool   `name:"json" help:"Print the report as JSON."`

	OrdersURL   string `name:"orders-url" default:"http://127.0.0.1:8080" group:"Audit" help:"Base URL of the order API, which is sent --api-key."`
	ProviderURL string `name:"provider-url" default:"http://127.0.0.1:8090" group:"Audit" help:"Base URL of the payment provider."`
	ProviderKey string `name:"provider-key" default:"sk_test_payonce" group:"Audit" help:"Key for the provider. It needs only to read PaymentIntents."`
	Deployment  string `name:"deployment" placeholder:"NAME" group:"Audit" help:"Name that the pipeline's intents bear at the provider. Default: the topic prefix, or else \"default\"."`

	Audit   audit.Config `embed:"" group:"Audit"`
	Parts   partsFlags   `embed:""`
	Process processFlags `embed:""`

	ask bool // --url was typed, which outranks a PAYONCE_BROKERS that the shell exports
}

// AfterApply notes how the flags were given.
func (c *auditCommand) AfterApply(parsed *kong.Context) error {
	c.ask = typed(parsed, "url")
	return nil
}

// unreadError gives a check that could not be made its own exit status, apart from one that found something.
type unreadError struct{ error }

func (unreadError) ExitCode() int { return 2 }

func (c *auditCommand) Run(ctx context.Context) error {
	if c.Serve {
		return c.serve(ctx)
	}
	report, err := c.report(ctx)
	if err != nil {
		return unreadError{err}
	}
	if c.JSON {
		err = json.NewEncoder(text.SafeJSONWriter(os.Stdout)).Encode(report)
	} else {
		err = report.WriteTable(os.Stdout)
	}
	switch unread := report.Unread(); {
	case err != nil:
		return unreadError{fmt.Errorf("print the report: %w", err)}
	case len(unread) > 0:
		return unreadError{fmt.Errorf("the audit could not read %s: the report says why", strings.Join(unread, ", "))}
	case len(report.Findings()) > 0:
		return errors.New("the audit has findings")
	case report.Unjudged > 0:
		return errors.New("the audit could not judge every order")
	}
	return nil
}

func (c *auditCommand) serve(ctx context.Context) error {
	return c.Process.serve(ctx, "audit", "127.0.0.1:8084", func(p *process) error {
		parts, err := c.Parts.connectFor(ctx, p)
		if err != nil {
			return err
		}
		_, err = addAudit(ctx, p, c.Audit, c.deps(parts))
		return err
	})
}

// addAudit makes the audit's tables too, since it is optional and may have a database of its own.
func addAudit(ctx context.Context, p *process, cfg audit.Config, deps audit.Deps) (*audit.Service, error) {
	if err := audit.Migrate(ctx, deps.DB); err != nil {
		return nil, err
	}
	deps.Logger, deps.Metrics = p.log, p.metrics
	s, err := audit.New(ctx, cfg, deps)
	if err == nil {
		p.add(s)
	}
	return s, err
}

func (c *auditCommand) report(ctx context.Context) (*audit.Report, error) {
	if len(c.Parts.Kafka.Brokers) == 0 || c.ask {
		report, err := audit.Ask(ctx, c.URL, c.Process.HTTP.AdminKey)
		if err != nil {
			return nil, fmt.Errorf("ask a running audit, or give --brokers to read the pipeline itself: %w", err)
		}
		return report, nil
	}

	if c.Parts.Database.URL == "" {
		dir, err := os.MkdirTemp("", name+"-audit-")
		if err != nil {
			return nil, fmt.Errorf("make a temporary folder, or give --database: %w", err)
		}
		defer os.RemoveAll(dir)
		c.Parts.Database.URL = filepath.Join(dir, "audit.db")
	}
	parts, err := c.Parts.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer parts.db.Close()
	if err := audit.Migrate(ctx, parts.db); err != nil {
		return nil, err
	}
	return audit.Check(ctx, c.Audit, c.deps(parts))
}

func (c *auditCommand) deps(p parts) audit.Deps {
	deps := auditDeps(p)
	deps.OrdersURL, deps.OrdersKey = c.OrdersURL, cmp.Or(c.Process.HTTP.APIKey, c.Process.HTTP.AdminKey)
	deps.ProviderURL, deps.ProviderKey, deps.Deployment = c.ProviderURL, c.ProviderKey, c.Deployment
	return deps
}

// auditDeps leaves the URLs and keys to its caller.
func auditDeps(p parts) audit.Deps {
	groups := map[string]string{kafka.OrdersTopic: kafka.PaymentGroup}
	for _, step := range p.chain.Retries {
		groups[step.Topic] = step.Topic
	}
	return audit.Deps{DB: p.db, Kafka: p.kafka, Registry: p.registry, Chain: p.chain, Groups: groups}
}
