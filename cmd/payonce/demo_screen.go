package main

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/term"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/services/order"
)

const clearLine = "\r\x1b[K"

// screen keeps the demo's live line at the bottom, below the logs.
type screen struct{ terminal bool }

func newScreen() screen {
	return screen{terminal: term.IsTerminal(int(os.Stdout.Fd())) && term.IsTerminal(int(os.Stderr.Fd()))}
}

// Write takes one log line.
func (s screen) Write(line []byte) (int, error) {
	if s.terminal {
		fmt.Fprint(os.Stderr, clearLine)
	}
	return os.Stderr.Write(line)
}

func (s screen) showCounts(ctx context.Context, orders *order.Service, metrics prometheus.Gatherer) error {
	every := 5 * time.Second
	if s.terminal {
		every = time.Second
		defer fmt.Println()
	}
	for shown := ""; backoff.Sleep(ctx, every) == nil; {
		counts, err := orders.Counts(ctx)
		if err != nil {
			continue // the services log what is wrong with the database
		}
		line := fmt.Sprintf("paid %d   failed %d   pending %d, with %d in the dead-letter queue",
			counts.Paid, counts.Failed, counts.Pending, gauge(metrics, "payonce_dead_letters_open"))
		if s.terminal {
			fmt.Print(clearLine + line)
		} else if line != shown {
			fmt.Println(line)
		}
		shown = line
	}
	return nil
}

func gauge(metrics prometheus.Gatherer, name string) int64 {
	families, _ := metrics.Gather() // on an error it returns what it could get
	for _, family := range families {
		if family.GetName() == name {
			return int64(family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	return 0
}

// An address is a line of the table that the demo prints at its start.
type address struct{ title, where string }

func (c *demoCommand) printAddresses(wiring *demoWiring) {
	flags, base := c.Pipeline.Parts, wiring.url
	registry, provider := base+"/registry", base+"/provider"
	if c.ownRegistry {
		registry = withoutSecrets(flags.Registry.URL)
	}
	if c.ownProviderURL {
		provider = withoutSecrets(c.Payment.ProviderURL)
	} else if c.ownProvider {
		provider = "your own, as set in the code"
	}

	pipelineAPIs := []address{
		{"Orders", base + "/v1/orders"},
		{"Dead letters", base + "/v1/dead-letters"},
	}
	backends := []address{
		{"Provider", provider},
		{"Kafka", strings.Join(flags.Kafka.Brokers, ",")},
		{"Registry", registry},
		{"Database", withoutSecrets(flags.Database.URL)},
	}

	fmt.Printf("%s is running.\n\n", name)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range slices.Concat(wiring.pages, pipelineAPIs, wiring.apis, backends) {
		fmt.Fprintf(table, "  %s\t%s\n", row.title, row.where)
	}
	_ = table.Flush()
	fmt.Println()
}

func (c *demoCommand) printInvitation(base string) {
	var key string
	if c.Pipeline.Process.HTTP.APIKey != "" {
		key = ` -H "Authorization: Bearer $PAYONCE_API_KEY"`
	}
	fmt.Printf(`Place an order. Send it twice: it is charged once.

  curl %s/v1/orders%s -H 'Idempotency-Key: my-first-order' -H 'Content-Type: application/json' -d '{"customer_id":"c1","amount":1999,"currency":"USD","payment_method":"pm_card_visa","reference":"invoice-1"}'

`, base, key)
}

// withoutSecrets drops the parts of a URL that can hold a password.
func withoutSecrets(address string) string {
	address = strings.TrimSpace(address)
	if !strings.Contains(address, "://") {
		return address
	}
	u, err := url.Parse(address)
	if err != nil {
		return "(as given)"
	}
	return u.Scheme + "://" + u.Host + u.Path
}
