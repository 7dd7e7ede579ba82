package retry

import (
	"fmt"
	"slices"
	"strings"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/retrytopic"
)

// Config holds the service's settings.
type Config struct {
	Consumers         []string `name:"consumers" default:"all" help:"Consumers to run: all, or some of retry-0, retry-1, dlq. The dead-letter routes come with dlq."`
	deadletter.Config `embed:""`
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
