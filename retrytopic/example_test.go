package retrytopic_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/retrytopic"
	"example.com/payonce/txkafka"
)

// An email fails twice, and is sent on its third attempt.
func ExampleRun() {
	chain := retrytopic.Chain{
		Source: "emails",
		Retries: []retrytopic.Step{
			{Topic: "emails-retry-0", Delay: 100 * time.Millisecond},
			{Topic: "emails-retry-1", Delay: 300 * time.Millisecond},
		},
		DeadLetters: "emails-dlq",
	}
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, chain.Topics()...)) // stands in for Kafka
	defer cluster.Close()
	client := []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...)}

	publisher, err := txkafka.New(txkafka.Config{Client: client, Group: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer publisher.Close()
	if err := publisher.Immediate().Publish("emails", message.NewMessage("welcome-7", []byte("Hello"))); err != nil {
		log.Fatal(err)
	}

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err = retrytopic.Run(ctx, retrytopic.Config{Client: client, Group: "mailer"}, chain, func(msg *message.Message) error {
		record := txkafka.RecordOf(msg)
		fmt.Println(msg.UUID, "on", record.Topic)
		if retrytopic.ParseHeaders(record.Headers).Attempts < 2 {
			return retrytopic.Retry("smtp_busy", errors.New("421 try again later"))
		}
		stop()
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// welcome-7 on emails
	// welcome-7 on emails-retry-0
	// welcome-7 on emails-retry-1
}
