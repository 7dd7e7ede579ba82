package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/schemas"
	"example.com/payonce/services/notify"
)

// notifyPart is the webhooks' entry in optionalParts.
type notifyPart struct {
	Notify notify.Config `embed:"" group:"Webhooks"`
}

func (*notifyPart) command() any {
	return &struct {
		Notify   notifyCommand   `cmd:"" group:"Services" help:"Send results, refunds, disputes and waits to the shop as signed webhooks."`
		Webhooks webhooksCommand `cmd:"" group:"Tools" help:"List, replay and discard the webhooks that are dead letters."`
	}{}
}

func (n *notifyPart) addToDemo(ctx context.Context, demo *demoWiring) error {
	if n.Notify.URL == "" {
		if n.Notify.Secret != "" {
			demo.log.Warn("no webhooks are sent, since there is a --webhook-secret but no --webhook-url")
		}
		return nil
	}
	// The shell may hold a deployment's variables, and its shop would believe that the mock's payments are real.
	if variable := strings.ToUpper(name) + "_WEBHOOK_URL"; os.Getenv(variable) == n.Notify.URL && !n.Notify.Local() {
		return fmt.Errorf("%s names another machine, which may be a real shop: unset it, and give --webhook-url if the demo's payments should go there", variable)
	}
	s, err := notify.New(ctx, n.Notify, notify.Deps{
		Kafka: demo.kafka, Layout: demo.flags.Layout, Registry: demo.registry, Logger: demo.log, Metrics: demo.metrics,
	})
	if err == nil {
		demo.add(s)
	}
	return err
}

type notifyCommand struct {
	Notify   notify.Config          `embed:"" group:"Webhooks"`
	Kafka    kafka.Config           `embed:"" group:"Kafka"`
	Layout   kafka.Layout           `embed:"" group:"Kafka"`
	Registry schemas.RegistryConfig `embed:"" group:"Schema Registry"`
	Process  processFlags           `embed:""`

	// Every service takes the same connection flags, so one list can start them all.
	Database    string `secret:"" hidden:""`
	ProviderURL string `name:"provider-url" hidden:""`
	RetryDelays string `name:"retry-delays" hidden:""`
}

func (c *notifyCommand) Run(ctx context.Context) error {
	if err := c.Notify.Check(); err != nil {
		return usageError{err}
	}
	return c.Process.serve(ctx, "notify", "127.0.0.1:8087", func(p *process) error {
		registry, err := reach(ctx, c.Kafka, c.Registry)
		if err != nil {
			return err
		}
		s, err := notify.New(ctx, c.Notify, notify.Deps{Kafka: c.Kafka, Layout: c.Layout, Registry: registry, Logger: p.log, Metrics: p.metrics})
		if err != nil {
			return err
		}
		c.Kafka.Topics = s.Topics()
		p.watchTransactions(c.Kafka, s.Groups()...)
		p.add(s)
		return nil
	})
}

type webhooksCommand struct {
	Action string `arg:"" enum:"list,replay,discard" help:"list prints a line of JSON for each letter, replay sends them again, and discard deletes them."`

	Order []string `env:"-" sep:"none" placeholder:"ID" help:"Only this order's letters. It can be repeated."`
	Cause string   `env:"-" help:"Only the letters with this cause."`
	All   bool     `env:"-" help:"Replay or discard every letter."`

	Kafka kafka.Config `embed:"" group:"Kafka"`
}

func (c *webhooksCommand) Run(ctx context.Context) error {
	if filtered := len(c.Order) > 0 || c.Cause != ""; c.Action != "list" && filtered == c.All {
		return usageError{fmt.Errorf("say which letters to %s: either --all, or --order or --cause", c.Action)}
	}
	if len(c.Kafka.Brokers) == 0 {
		return usageError{errors.New("set --brokers to Kafka's address, such as 127.0.0.1:9092: a demo shows its own as it starts")}
	}
	if err := c.Kafka.Ping(ctx); err != nil {
		return err
	}
	if c.Action == "list" {
		return c.list(ctx)
	}
	act, done := notify.Replay, "Replayed"
	if c.Action == "discard" {
		act, done = notify.Discard, "Discarded"
	}
	count, err := act(ctx, c.Kafka, c.picks)
	switch {
	case err != nil:
		return err
	case count == 0 && !c.All:
		return fmt.Errorf("no letter matches: `%s webhooks list` shows each one's order id and cause", name)
	}
	fmt.Printf("%s: %d\n", done, count)
	return nil
}

func (c *webhooksCommand) list(ctx context.Context) error {
	var printErr error
	err := notify.EachLetter(ctx, c.Kafka, func(letter notify.Letter) (done bool) {
		if c.picks(letter) {
			printErr = printJSONLine(letter)
		}
		return printErr != nil
	})
	return cmp.Or(err, printErr)
}

func (c *webhooksCommand) picks(letter notify.Letter) bool {
	return (len(c.Order) == 0 || slices.Contains(c.Order, letter.OrderID)) && (c.Cause == "" || c.Cause == letter.Cause)
}
