package main

import (
	"context"

	"example.com/payonce/services/console"
)

type consoleCommand struct {
	Console console.Config `embed:"" group:"Console"`
	Process processFlags   `embed:""`
}

func (c *consoleCommand) Run(ctx context.Context) error {
	return c.Process.serve(ctx, "console", "127.0.0.1:8085", func(p *process) error {
		return addConsole(ctx, p, c.Console)
	})
}

// addConsole points the console at the demo's own address.
func (c *demoCommand) addConsole(ctx context.Context, p *process, url string) error {
	cfg := console.Config{OrdersURL: url, RetryURL: url, AuditURL: url}
	if !c.ownProvider {
		cfg.MockURL = url + "/provider"
	}
	return addConsole(ctx, p, cfg)
}

func addConsole(ctx context.Context, p *process, cfg console.Config) error {
	s, err := console.New(ctx, cfg, console.Deps{Logger: p.log})
	if err == nil {
		p.add(s)
	}
	return err
}
