package retrytopic

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Chain is the topics that a record can pass through, in order.
type Chain struct {
	Source      string
	Retries     []Step
	DeadLetters string
}

// Step is a retry topic, and how long a record waits in it.
type Step struct {
	Topic string
	Delay time.Duration
	// Leftover marks a topic that remains from a longer list of delays. Its records are still
	// handled, and those that fail become dead letters. Nothing is sent to it.
	Leftover bool
}

// WithLeftovers adds retry topics that have no delay in the list. They get the last one's.
func (c Chain) WithLeftovers(topics []string) Chain {
	var delay time.Duration
	for _, step := range c.Retries {
		delay = step.Delay
	}
	for _, topic := range topics {
		c.Retries = append(slices.Clip(c.Retries), Step{Topic: topic, Delay: delay, Leftover: true})
	}
	return c
}

// Listed is the chain without its leftovers.
func (c Chain) Listed() Chain {
	c.Retries = slices.DeleteFunc(slices.Clone(c.Retries), func(s Step) bool { return s.Leftover })
	return c
}

// IsLeftover reports whether a topic is one of the chain's leftovers.
func (c Chain) IsLeftover(topic string) bool {
	here, _, _ := c.locate(topic)
	return here.Leftover
}

// LastTry reports whether a record that fails in a topic has no retry left.
func (c Chain) LastTry(topic string) bool {
	_, next, ok := c.locate(topic)
	return ok && next.Topic == c.DeadLetters
}

// WithPrefix is the chain with a prefix before every topic's name.
func (c Chain) WithPrefix(prefix string) Chain {
	c.Source, c.Retries, c.DeadLetters = prefix+c.Source, slices.Clone(c.Retries), prefix+c.DeadLetters
	for i := range c.Retries {
		c.Retries[i].Topic = prefix + c.Retries[i].Topic
	}
	return c
}

// Validate says what is wrong with the chain.
func (c Chain) Validate() error {
	topics := c.Topics()
	for i, topic := range topics {
		if topic == "" || slices.Contains(topics[:i], topic) {
			return fmt.Errorf("retrytopic: the source, each retry topic and the dead letters need names of their own, not %q", topics)
		}
	}
	for _, step := range c.Retries {
		if step.Delay < 0 {
			return fmt.Errorf("retrytopic: the delay of %s is negative", step.Topic)
		}
	}
	return nil
}

// DueAt is when a record may be handled, for txkafka.Config.DueAt. A record that is in no retry topic is due at once.
func (c Chain) DueAt(record *kgo.Record) time.Time {
	here, _, ok := c.locate(record.Topic)
	if !ok || here.Topic == c.Source {
		return time.Time{}
	}
	return here.dueAt(record, time.Now())
}

// Topics lists the chain in order.
func (c Chain) Topics() []string {
	topics := []string{c.Source}
	for _, step := range c.Retries {
		topics = append(topics, step.Topic)
	}
	return append(topics, c.DeadLetters)
}

// locate returns the step that a topic is, and the one that follows it.
func (c Chain) locate(topic string) (here, next Step, ok bool) {
	at := slices.IndexFunc(c.Retries, func(s Step) bool { return s.Topic == topic })
	switch {
	case at >= 0:
		here = c.Retries[at]
	case topic == c.Source:
		here = Step{Topic: topic}
	default:
		return Step{}, Step{}, false
	}
	if at+1 < len(c.Retries) && !c.Retries[at+1].Leftover {
		return here, c.Retries[at+1], true
	}
	return here, Step{Topic: c.DeadLetters}, true
}
