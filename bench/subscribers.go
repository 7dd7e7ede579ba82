package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/txkafka"
)

const handlerTime = 50 * time.Millisecond

// A consume function runs the handler on a topic until the context ends.
type consume func(ctx context.Context, t *rig.Trial, topic string, handler message.HandlerFunc) error

// subscribers holds txkafka against watermill-kafka, under the same router and handler.
func (b *bench) subscribers(ctx context.Context) {
	b.subscriber(ctx, "txkafka/txkafka", consumeWithTxkafka)
	b.subscriber(ctx, "txkafka/stock", consumeWithStock)
}

func (b *bench) subscriber(ctx context.Context, name string, run consume) {
	b.trial(ctx, name, rig.Plan{}, func(t *rig.Trial, m *report.Measurement) error {
		tuning, err := defaults[kafka.Tuning]()
		if err != nil {
			return err
		}
		// This is more than either can handle in the time.
		backlog := tuning.MaxInFlight * int((b.WarmUp+b.Window)/handlerTime)
		topic := t.Kafka.Name("input")
		if err := t.CreateTopics(ctx, stockPartitions, "input"); err != nil {
			return err
		}
		err = t.Produce(ctx, backlog, func(number int) (*kgo.Record, error) {
			return &kgo.Record{Topic: topic, Key: []byte(orderID(number)), Value: fmt.Appendf(nil, "%0100d", number)}, nil
		})
		if err != nil {
			return err
		}

		var handled atomic.Int64
		seen := make([]atomic.Int32, backlog)
		running, stop := context.WithCancel(ctx)
		ended := make(chan error)
		go func() {
			ended <- run(running, t, topic, func(msg *message.Message) ([]*message.Message, error) {
				number, err := strconv.Atoi(string(msg.Payload))
				if err == nil {
					time.Sleep(handlerTime)
					seen[number].Add(1)
					handled.Add(1)
				}
				return nil, err
			})
		}()
		err = b.watch(ctx, t, &handled, m)
		stop()
		if err := errors.Join(err, <-ended); err != nil {
			return err
		}

		if int(handled.Load()) >= backlog {
			return errors.New("the backlog ran out: raise --warm-up")
		}
		for number := range seen {
			if times := seen[number].Load(); times > 1 {
				return fmt.Errorf("record %d was handled %d times", number, times)
			}
		}
		log.Printf("  none of %d records was handled twice", handled.Load())
		return nil
	})
}

func consumeWithTxkafka(ctx context.Context, t *rig.Trial, topic string, handler message.HandlerFunc) error {
	pubsub, err := txkafka.New(txkafka.Config{Client: t.Kafka.ClientOptions(), Group: topic, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	return pubsub.Run(ctx, topic, handler)
}

func consumeWithStock(ctx context.Context, t *rig.Trial, topic string, handler message.HandlerFunc) error {
	settings := t.Kafka.Sarama()
	// Above the handler's time, the first partition to fill its buffer would hold up the fetches of all the others.
	settings.Consumer.MaxProcessingTime = handlerTime / 5
	subscriber, err := stock.NewSubscriber(stock.SubscriberConfig{
		Brokers: t.Kafka.Brokers, ConsumerGroup: topic, Unmarshaler: stock.DefaultMarshaler{}, OverwriteSaramaConfig: settings,
	}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	defer subscriber.Close()
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	if err != nil {
		return err
	}
	router.AddConsumerHandler("handler", topic, subscriber, func(msg *message.Message) error {
		_, err := handler(msg)
		return err
	})
	return router.Run(ctx)
}
