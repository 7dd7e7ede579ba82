package txkafka_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/txkafka"
)

// Each word is written to another topic in capitals, exactly once.
func ExamplePubSub_Run() {
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "words", "shouts")) // stands in for Kafka
	defer cluster.Close()
	client := []kgo.Opt{kgo.SeedBrokers(cluster.ListenAddrs()...)}

	shouter, err := txkafka.New(txkafka.Config{Client: client, Group: "shouter"})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() {
		stopped <- shouter.Run(ctx, "words", func(msg *message.Message) ([]*message.Message, error) {
			shout := &kgo.Record{Topic: "shouts", Key: txkafka.RecordOf(msg).Key, Value: bytes.ToUpper(msg.Payload)}
			return []*message.Message{txkafka.NewMessage(shout)}, nil
		})
	}()

	listener, err := txkafka.New(txkafka.Config{Client: client, Group: "listener"})
	if err != nil {
		log.Fatal(err)
	}
	defer listener.Close()
	if err := listener.Immediate().Publish("words", message.NewMessage("1", []byte("hello"))); err != nil {
		log.Fatal(err)
	}
	shouts, err := listener.Subscribe(ctx, "shouts")
	if err != nil {
		log.Fatal(err)
	}
	shout := <-shouts
	shout.Ack()

	stop()
	fmt.Println(string(shout.Payload), <-stopped)
	// Output: HELLO <nil>
}
