// Command archiver saves each JSON message of a topic as a file. It uses only the
// importable packages, so it can be copied into a module of your own.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/retrytopic"
	"example.com/payonce/txkafka"
)

var (
	broker = flag.String("broker", "127.0.0.1:9092", "a Kafka broker")
	topic  = flag.String("topic", "events", "the topic to read; TOPIC-retry and TOPIC-dlq must exist too")
	folder = flag.String("folder", "archive", "where the files go")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	chain := retrytopic.Chain{
		Source:      *topic,
		Retries:     []retrytopic.Step{{Topic: *topic + "-retry", Delay: time.Second}},
		DeadLetters: *topic + "-dlq",
	}
	cfg := retrytopic.Config{Client: []kgo.Opt{kgo.SeedBrokers(*broker)}, Group: *topic + "-archiver"}
	if err := retrytopic.Run(ctx, cfg, chain, save); err != nil {
		log.Fatal(err)
	}
}

// save can run twice for a message. The file is named after the UUID, so that does no harm.
func save(msg *message.Message) error {
	log.Printf("saving %q from %s", msg.UUID, txkafka.RecordOf(msg).Topic)
	if !json.Valid(msg.Payload) {
		return retrytopic.DeadLetter("not_json", errors.New("the message is not JSON"))
	}
	file := filepath.Join(*folder, url.QueryEscape(msg.UUID)+".json")
	if err := os.WriteFile(file, msg.Payload, 0o600); err != nil {
		return retrytopic.Retry("not_saved", err)
	}
	return nil
}
