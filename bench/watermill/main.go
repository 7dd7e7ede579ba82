// Command watermill is the payment consumer on stock Watermill: a router with
// the retry and poison-queue middleware, watermill-kafka, and pgx.
package main

import (
	"context"
	"log"
	"log/slog"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/message/router/plugin"

	"example.com/payonce/bench/internal/kafkapeer"
)

const keyMetadata = "key"

func main() {
	if err := run(context.Background(), kafkapeer.ParseFlags()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, cfg kafkapeer.Config) error {
	charger, err := kafkapeer.NewCharger(ctx, cfg)
	if err != nil {
		return err
	}
	logger := watermill.NewSlogLogger(slog.Default())
	marshaler := kafka.NewWithPartitioningMarshaler(func(_ string, msg *message.Message) (string, error) {
		return msg.Metadata.Get(keyMetadata), nil
	})

	reading := kafka.DefaultSaramaSubscriberConfig()
	reading.Version = sarama.V3_6_0_0
	reading.Consumer.Offsets.Initial = sarama.OffsetOldest
	reading.Consumer.IsolationLevel = sarama.ReadCommitted
	// A partition whose buffer is full holds up the fetches of all the others.
	reading.ChannelBufferSize = 1024
	subscriber, err := kafka.NewSubscriber(kafka.SubscriberConfig{
		Brokers: []string{cfg.Broker}, ConsumerGroup: cfg.Prefix + "payment", Unmarshaler: marshaler, OverwriteSaramaConfig: reading,
	}, logger)
	if err != nil {
		return err
	}

	writing := kafka.DefaultSaramaSyncPublisherConfig()
	writing.Version = sarama.V3_6_0_0
	writing.Producer.RequiredAcks = sarama.WaitForAll
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{
		Brokers: []string{cfg.Broker}, Marshaler: marshaler, OverwriteSaramaConfig: writing,
	}, logger)
	if err != nil {
		return err
	}

	poison, err := middleware.PoisonQueue(publisher, cfg.Prefix+"poison")
	if err != nil {
		return err
	}
	retry := middleware.Retry{MaxRetries: 2, InitialInterval: time.Second, MaxInterval: time.Minute, Multiplier: 6, Logger: logger}
	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return err
	}
	router.AddPlugin(plugin.SignalsHandler)
	router.AddMiddleware(poison, retry.Middleware, middleware.Recoverer)
	router.AddHandler("charge", cfg.Prefix+"orders", subscriber, cfg.Prefix+"payments", publisher, handler(charger))
	return router.Run(ctx)
}

// handler returns the result, which the router publishes before it acks the order.
func handler(charger *kafkapeer.Charger) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		orderID, payload, err := charger.Charge(msg.Context(), msg.Payload)
		if err != nil {
			return nil, err
		}
		result := message.NewMessage(watermill.NewUUID(), payload)
		result.Metadata.Set(keyMetadata, orderID)
		return []*message.Message{result}, nil
	}
}
