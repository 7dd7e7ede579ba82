package main

import (
	"context"
	"crypto/sha256"
	"fmt"

	"example.com/payonce/internal/embedded"
	"example.com/payonce/internal/folder"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/services/mockprovider"
)

type providerCommand struct {
	Mock mockprovider.Config `embed:"" group:"Mock provider"`
	// The variables that these flags would have by default are the shop's, and one environment may serve every command.
	WebhookURL    string `env:"PAYONCE_PROVIDER_WEBHOOK_URL" group:"Webhooks" placeholder:"URL" help:"Where the mock provider sends its events: the payment service's /v1/provider/webhooks. Without it there are none."`
	WebhookSecret string `env:"PAYONCE_PROVIDER_WEBHOOK_SECRET" secret:"" group:"Webhooks" placeholder:"SECRET" help:"Signs the mock provider's events. It is the payment service's --provider-webhook-secret."`

	Process processFlags `embed:""`
}

func (c *providerCommand) Run(ctx context.Context) error {
	c.Mock.WebhookURL, c.Mock.WebhookSecret = c.WebhookURL, c.WebhookSecret
	if err := c.Mock.Validate(); err != nil {
		return usageError{err}
	}
	return c.Process.serve(ctx, "provider", "127.0.0.1:8090", func(p *process) error {
		if err := p.server.Listen(); err != nil {
			return err
		}
		// A restart at the same address is the same account, and a second mock is another.
		address := sha256.Sum256([]byte(p.server.Addr()))
		mock, err := openMock(ctx, p, c.Mock, fmt.Sprintf("acct_%x", address[:8]))
		if err == nil {
			mock.Mount(p.server)
			p.background(mock.Run) // until every request to it has been answered
		}
		return err
	})
}

// openMock returns a mock for the caller to run. The account is its id unless it has a data folder.
func openMock(ctx context.Context, p *process, cfg mockprovider.Config, account string) (*mockprovider.Service, error) {
	if err := p.claimFolder("--provider-data", cfg.Data, "provider"); err != nil {
		return nil, err
	}
	mock, err := mockprovider.New(ctx, cfg, mockprovider.Deps{Account: account, Logger: p.log, Metrics: p.metrics})
	if err != nil {
		return nil, err
	}
	p.onClose(func() { _ = mock.Close() })
	return mock, nil
}

type registryCommand struct {
	Data    string       `placeholder:"DIR" help:"Folder in which to keep the schemas. Without one they last until it stops."`
	Process processFlags `embed:""`
}

func (c *registryCommand) Run(ctx context.Context) error {
	return c.Process.serve(ctx, "registry", "127.0.0.1:8081", func(p *process) error {
		registry, err := openRegistry(p, c.Data)
		if err == nil {
			mountRegistry(p.server, registry)
		}
		return err
	})
}

func openRegistry(p *process, dir string) (*embedded.Registry, error) {
	if err := p.claimFolder("--data", dir, "registry"); err != nil {
		return nil, err
	}
	return embedded.NewRegistry(dir)
}

// claimFolder keeps other processes of the kind out of dir, if there is one, until this one ends.
func (p *process) claimFolder(flag, dir, kind string) error {
	if dir == "" {
		return nil
	}
	release, err := folder.Claim(dir, kind)
	if err != nil {
		return fmt.Errorf("cannot use folder %q, check %s: %w", dir, flag, err)
	}
	p.onClose(release)
	return nil
}

// mountRegistry lets anyone read schemas, and operators change them.
func mountRegistry(server *httpserve.Server, registry *embedded.Registry) {
	server = server.WithBodyLimit(embedded.MaxRegistryBodyBytes)
	routes := httpserve.Throttle(2, registry) // a schema takes many times its size to parse
	server.Handle(httpserve.Operator, "/", routes)
	for _, read := range []string{"GET /schemas/", "GET /subjects", "GET /subjects/", "POST /subjects/{subject}", "GET /config", "GET /config/"} {
		server.Handle(httpserve.Public, read, routes)
	}
}
