// Package retrytopic moves a failing record along a chain of topics, each with
// a longer delay, and at last to a dead-letter topic, so that it never holds up
// the records behind it.
//
// A hop keeps the key and the value byte for byte, and is one Kafka transaction
// with the consumer's position: the record is in exactly one place. It is never
// delivered before its delay has passed. The handler's error picks the way:
// see Retry, DeadLetter and Wait.
package retrytopic

import (
	"fmt"
	"slices"
	"time"

	"example.com/payonce/internal/kafka"
)

// Chain is the topics that a record can pass through, named as before kafka.Config.Name.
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

const (
	// maxDelay is well within the retry topics' retention.
	maxDelay = 7 * 24 * time.Hour
)

// PaymentChain is the pipeline's chain, with one retry topic for each delay.
func PaymentChain(delays []time.Duration) Chain {
	chain := Chain{Source: kafka.OrdersTopic, DeadLetters: kafka.DeadLetterTopic}
	for n, delay := range delays {
		chain.Retries = append(chain.Retries, Step{Topic: kafka.RetryTopic(n), Delay: delay})
	}
	return chain
}

// WithLeftovers adds retry topics that have no delay in the list. They get the last one's.
func (c Chain) WithLeftovers(topics []string) Chain {
	delay := c.Retries[len(c.Retries)-1].Delay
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

// Check says what is wrong with the chain's delays.
func (c Chain) Check() error {
	if len(c.Retries) < 1 || len(c.Retries) > kafka.MaxRetryTopics {
		return fmt.Errorf("there must be from 1 to %d retry delays, not %d", kafka.MaxRetryTopics, len(c.Retries))
	}
	for _, step := range c.Retries {
		if step.Delay < 0 || step.Delay > maxDelay {
			return fmt.Errorf("a retry delay must be from 0s to %s, not %s", maxDelay, step.Delay)
		}
	}
	return nil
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
	steps := append([]Step{{Topic: c.Source}}, c.Retries...)
	steps = append(steps, Step{Topic: c.DeadLetters})
	for i, step := range steps[:len(steps)-1] {
		switch {
		case step.Topic != topic:
		case steps[i+1].Leftover:
			return step, Step{Topic: c.DeadLetters}, true
		default:
			return step, steps[i+1], true
		}
	}
	return Step{}, Step{}, false
}
