package retry

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/payonce/retrytopic"
)

// Config holds the service's settings.
type Config struct {
	Consumers         []string      `name:"consumers" default:"all" help:"Consumers to run: all, or some of retry-0, retry-1, dlq. The dead-letter routes come with dlq."`
	MaxReplayAge      time.Duration `name:"max-replay-age" default:"168h" help:"Replaying an order older than this needs allow_old (--allow-old), since it may charge a customer who has long moved on. A lost order older than this becomes a dead letter."`
	ReconcileInterval time.Duration `name:"reconcile-interval" default:"1m" help:"Pause between rounds of asking the ledger and the provider about open dead letters; 0 turns that off."`
	ReconcileRate     int           `name:"reconcile-rate" default:"10" help:"Dead letters a second that the reconciler asks the provider about."`
}

// Validate names the first setting that is wrong.
func (c Config) Validate() error {
	switch {
	case c.MaxReplayAge <= 0:
		return errors.New("--max-replay-age must be positive, such as 168h")
	case c.ReconcileInterval < 0:
		return errors.New("--reconcile-interval must be positive, such as 1m, or 0 for no reconciler")
	case c.ReconcileRate < 1:
		return errors.New("--reconcile-rate must be at least 1")
	}
	return nil
}

// selection is the part of a chain that one process consumes.
type selection struct {
	retryTopics []string
	deadLetters bool
}

func selectConsumers(names []string, chain retrytopic.Chain) (selection, error) {
	const all, dlq = "all", "dlq"
	var known []string
	for _, step := range chain.Retries {
		known = append(known, strings.TrimPrefix(step.Topic, "payment-"))
	}
	known = append(known, dlq, all)

	wanted := map[string]bool{}
	for _, name := range names {
		name = strings.ToLower(strings.TrimSpace(name))
		if !slices.Contains(known, name) {
			return selection{}, fmt.Errorf("--consumers: there is no consumer %q; choose from %s", name, strings.Join(known, ", "))
		}
		wanted[name] = true
	}
	if len(wanted) == 0 {
		return selection{}, fmt.Errorf("--consumers is empty; choose from %s", strings.Join(known, ", "))
	}

	chosen := selection{deadLetters: wanted[all] || wanted[dlq]}
	lastListed := known[len(chain.Listed().Retries)-1] // whoever runs it drains the leftovers too
	for i, step := range chain.Retries {
		if wanted[all] || wanted[known[i]] || step.Leftover && wanted[lastListed] {
			chosen.retryTopics = append(chosen.retryTopics, step.Topic)
		}
	}
	return chosen, nil
}
