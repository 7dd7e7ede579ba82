// Package webhooks is work that is not a payment, behind txkafka and retry
// topics. Each record of the topic "webhooks" is posted to a URL at least once,
// or ends in "webhook-dlq". One that fails holds up no other.
package webhooks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/retrytopic"
	"example.com/payonce/internal/txkafka"
)

// Run delivers webhooks until the context ends. One that fails is tried again after the delay.
func Run(ctx context.Context, cluster kafka.Config, url string, delay time.Duration) error {
	const source, retry, dead = "webhooks", "webhook-retry-0", "webhook-dlq"
	chain := retrytopic.Chain{Source: source, Retries: []retrytopic.Step{{Topic: retry, Delay: delay}}, DeadLetters: dead}
	topics := []kafka.Topic{{Name: source}, {Name: retry, TakesCopies: true}, {Name: dead, TakesCopies: true}}
	if err := kafka.EnsureTopics(ctx, cluster, kafka.Layout{Partitions: 3}, topics...); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	for _, topic := range []string{source, retry} {
		group.Go(func() error {
			cfg := retrytopic.ConsumerConfig{Kafka: cluster, Chain: chain, Topic: topic, Group: topic}
			consumer, err := retrytopic.NewConsumer(cfg, func(msg *message.Message) error { return post(url, msg) })
			if err != nil {
				return err
			}
			return consumer.Run(ctx)
		})
	}
	return group.Wait()
}

// post can run twice for one record, so it gives the receiver the record's key to know it by.
func post(url string, msg *message.Message) error {
	ctx, cancel := context.WithTimeout(msg.Context(), 30*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(msg.Payload))
	if err != nil {
		return retrytopic.Wait(errors.New("the webhook URL is malformed")) // not this record's fault
	}
	req.Header.Set("Idempotency-Key", fmt.Sprintf("%x", txkafka.RecordOf(msg).Key))
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return retrytopic.Retry("no_answer", errors.Unwrap(err)) // without the URL, which may hold a secret
	}
	defer resp.Body.Close()

	switch {
	case resp.StatusCode < 300:
		return nil
	case resp.StatusCode == http.StatusTooManyRequests:
		return retrytopic.Wait(errors.New(resp.Status))
	case resp.StatusCode >= 500:
		return retrytopic.Retry("receiver_error", errors.New(resp.Status))
	default:
		return retrytopic.DeadLetter("refused", errors.New(resp.Status))
	}
}
