package main

import (
	"context"

	"example.com/payonce/services/console"
)

// consolePart is the console's entry in optionalParts.
type consolePart struct{}

func (*consolePart) command() any {
	return &struct {
		Console consoleCommand `cmd:"" group:"Services" help:"Serve the web console."`
	}{}
}

// addToDemo points the console at the demo's own address.
func (*consolePart) addToDemo(ctx context.Context, demo *demoWiring) error {
	cfg := console.Config{OrdersURL: demo.url, RetryURL: demo.url, AuditURL: demo.auditURL}
	if !demo.flags.ownProvider {
		cfg.MockURL = demo.url + "/provider"
	}
	demo.pages = append(demo.pages, address{"Console", demo.url + "/"})
	return addConsole(ctx, demo.process, cfg)
}

type consoleCommand struct {
	Console console.Config `embed:"" group:"Console"`
	Process processFlags   `embed:""`
}

func (c *consoleCommand) Run(ctx context.Context) error {
	return c.Process.serve(ctx, "console", "127.0.0.1:8085", func(p *process) error {
		return addConsole(ctx, p, c.Console)
	})
}

func addConsole(ctx context.Context, p *process, cfg console.Config) error {
	s, err := console.New(ctx, cfg, console.Deps{Logger: p.log})
	if err == nil {
		p.add(s)
	}
	return err
}
