// Command watermill is the payment consumer on stock Watermill: a router with
// the retry and poison-queue middleware, watermill-kafka, and pgx.
package main

import (
	"context"
	"flag"
	"log"
	"log/slog"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/ThreeDotsLabs/watermill/message/router/plugin"

	"example.com/payonce/bench/internal/peer"
	"example.com/payonce/schemas"
)

var (
	broker      = flag.String("broker", "", "Kafka's address")
	prefix      = flag.String("prefix", "", "put before every topic and group")
	registryURL = flag.String("registry", "", "the schema registry's URL")
	databaseURL = flag.String("database", "", "PostgreSQL's URL")
	providerURL = flag.String("provider", "", "the mock provider's URL")
)

const keyMetadata = "key"

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	c, err := newCharger(ctx)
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
		Brokers: []string{*broker}, ConsumerGroup: *prefix + "payment", Unmarshaler: marshaler, OverwriteSaramaConfig: reading,
	}, logger)
	if err != nil {
		return err
	}

	writing := kafka.DefaultSaramaSyncPublisherConfig()
	writing.Version = sarama.V3_6_0_0
	writing.Producer.RequiredAcks = sarama.WaitForAll
	publisher, err := kafka.NewPublisher(kafka.PublisherConfig{
		Brokers: []string{*broker}, Marshaler: marshaler, OverwriteSaramaConfig: writing,
	}, logger)
	if err != nil {
		return err
	}

	poison, err := middleware.PoisonQueue(publisher, *prefix+"poison")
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
	router.AddHandler("charge", *prefix+"orders", subscriber, *prefix+"payments", publisher, c.handle)
	return router.Run(ctx)
}

func newCharger(ctx context.Context) (*charger, error) {
	registry, err := schemas.NewRegistry(schemas.RegistryConfig{URL: *registryURL})
	if err != nil {
		return nil, err
	}
	c := &charger{provider: peer.NewProvider(*providerURL)}
	if c.orders, err = schemas.NewCodec[schemas.OrderCreated](ctx, registry, *prefix+"orders"); err != nil {
		return nil, err
	}
	if c.results, err = schemas.NewCodec[schemas.PaymentCompleted](ctx, registry, *prefix+"payments"); err != nil {
		return nil, err
	}
	c.db, err = peer.OpenPool(ctx, *databaseURL)
	return c, err
}
