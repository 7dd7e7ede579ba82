package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"example.com/payonce/internal/apiclient"
	"example.com/payonce/internal/billing"
	"example.com/payonce/internal/load"
	"example.com/payonce/provider"
	"example.com/payonce/provider/stripe"
	"example.com/payonce/services/payment"
)

type loadCommand struct {
	Load    load.Config   `embed:""`
	Billing billing.Flags `embed:"" group:"Billing"`
}

// firstGiven is the first of these flags that is on the command line, or "". Variables do not count, since one
// environment serves all commands.
func firstGiven(line *kong.Context, names ...string) string {
	for _, step := range line.Path {
		if step.Flag != nil && !step.Resolved && slices.Contains(names, step.Flag.Name) {
			return step.Flag.Name
		}
	}
	return ""
}

// bills is true even for an empty --file, as from a variable that is not set: that must not send sample orders.
func bills(line *kong.Context) bool { return firstGiven(line, "file") != "" }

func (c *loadCommand) Validate(line *kong.Context) error {
	if bills(line) {
		if flag := firstGiven(line, "rate", "orders", "duration", "fates", "concurrency", "provider-url", "json"); flag != "" {
			return fmt.Errorf("--%s is for sample orders, and cannot be used with --file", flag)
		}
		return nil
	}
	if flag := firstGiven(line, "results", "dry-run", "ignore-columns", "max-tries"); flag != "" {
		return fmt.Errorf("--%s needs --file", flag)
	}
	return c.Load.Check()
}

func (c *loadCommand) Run(ctx context.Context, line *kong.Context) error {
	if bills(line) {
		amounts, _ := pipeline{process: &process{log: slog.Default()}}.newAdapter(payment.Config{}).(provider.AmountChecker)
		return billing.Run(ctx, billing.Config{
			Flags: c.Billing, URL: c.Load.URL, APIKey: c.Load.APIKey, DeadLettersURL: c.Load.DeadLettersURL, AdminKey: c.Load.AdminKey,
			StallTimeout: c.Load.StallTimeout, Amounts: amounts,
		}, os.Stdout)
	}
	c.Load.ChargeToISO = stripe.ToISO // the mock provider counts as Stripe does
	_, err := load.Run(ctx, c.Load, os.Stdout)
	return err
}

// healthCommand is the health check of a container that has no curl.
type healthCommand struct {
	URL     string        `name:"url" placeholder:"URL" help:"The service's address. Default: that of --listen."`
	Listen  string        `default:"127.0.0.1:8080" help:"The address that the service was told to listen on."`
	Timeout time.Duration `default:"5s" help:"How long to wait for the answer."`
}

func (c *healthCommand) Run(ctx context.Context) error {
	base := strings.TrimRight(cmp.Or(strings.TrimSpace(c.URL), localURL(c.Listen)), "/")
	service, err := apiclient.New(apiclient.Config{
		URL: strings.TrimSuffix(base, "/readyz"), Flag: "--url", Timeout: c.Timeout, AllowPassword: true,
	})
	if err != nil {
		return err
	}
	defer service.Close()
	err = service.Get(ctx, "/readyz", nil, nil)
	if refusal, ok := errors.AsType[*apiclient.StatusError](err); ok {
		refusal.Detail = strings.TrimPrefix(refusal.Detail, "not ready: ") // which leaves the checks that fail
		return fmt.Errorf("not ready: %w", refusal)
	}
	if err != nil {
		return fmt.Errorf("no answer: %w", err)
	}
	fmt.Println("ready")
	return nil
}

// localURL is how this machine reaches a server that listens on the address.
func localURL(listen string) string {
	host, port, err := net.SplitHostPort(listen)
	if err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		listen = net.JoinHostPort("127.0.0.1", port)
	}
	return "http://" + listen
}
