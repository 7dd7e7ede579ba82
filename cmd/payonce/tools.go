package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"example.com/payonce/internal/apiclient"
	"example.com/payonce/internal/load"
	"example.com/payonce/provider/stripe"
)

type loadCommand struct {
	Load load.Config `embed:""`
}

func (c *loadCommand) Run(ctx context.Context) error {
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
