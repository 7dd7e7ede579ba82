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
}

const (
	maxRetries = 10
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

// Check says what is wrong with the chain's delays.
func (c Chain) Check() error {
	if len(c.Retries) < 1 || len(c.Retries) > maxRetries {
		return fmt.Errorf("there must be from 1 to %d retry delays, not %d", maxRetries, len(c.Retries))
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
		if step.Topic == topic {
			return step, steps[i+1], true
		}
	}
	return Step{}, Step{}, false
}
