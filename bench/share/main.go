// Command share is the payment consumer on a Kafka share group (KIP-932), through franz-go.
// The broker hands out single records under a lock, so partitions do not limit the concurrency.
package main

import (
	"context"
	"flag"
	"log"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"example.com/payonce/bench/internal/kafkapeer"
)

var (
	concurrency = flag.Int("concurrency", 1024, "orders that are charged at once, by all members together")
	// A poll accepts every record of the poll before it, so a member must finish a whole batch
	// before it takes more. With several members, the others work while one waits for its last order.
	members = flag.Int("members", 4, "members of the share group")
)

func main() {
	log.Fatal(run(context.Background(), kafkapeer.ParseFlags()))
}

func run(ctx context.Context, cfg kafkapeer.Config) error {
	charger, err := kafkapeer.NewCharger(ctx, cfg)
	if err != nil {
		return err
	}
	// One producer serves all members, so that their results share requests. By default it
	// lingers for 10 ms, is idempotent, and waits for all replicas.
	producer, err := kgo.NewClient(kgo.SeedBrokers(cfg.Broker), kgo.DefaultProduceTopic(cfg.Prefix+"payments"))
	if err != nil {
		return err
	}
	defer producer.Close()

	group, ctx := errgroup.WithContext(ctx)
	for range *members {
		group.Go(func() error {
			return consume(ctx, cfg, max(1, *concurrency / *members), func(order *kgo.Record) error {
				orderID, result, err := charger.Charge(ctx, order.Value)
				if err != nil {
					return err
				}
				return producer.ProduceSync(ctx, kgo.KeySliceRecord([]byte(orderID), result)).FirstErr()
			})
		})
	}
	return group.Wait()
}

// consume is one member of the group. It handles each batch's records at once.
func consume(ctx context.Context, cfg kafkapeer.Config, batch int, handle func(*kgo.Record) error) error {
	// Without ShareMaxRecordsStrict, the client fetches the next batch while this one is handled,
	// and the broker may add a few records so that it need not split a producer's batch.
	client, err := kgo.NewClient(kgo.SeedBrokers(cfg.Broker), kgo.ShareGroup(cfg.Prefix+"payment"),
		kgo.ConsumeTopics(cfg.Prefix+"orders"), kgo.ShareMaxRecords(int32(batch)))
	if err != nil {
		return err
	}
	defer client.Close()

	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		fetches.EachError(func(_ string, partition int32, err error) { log.Printf("partition %d: %v", partition, err) })
		var handlers sync.WaitGroup
		for order := range fetches.RecordsAll() {
			handlers.Go(func() {
				if err := handle(order); err != nil {
					log.Print(err)
					order.Ack(kgo.AckRelease) // the broker delivers it again, up to five times in all
				}
			})
		}
		// The next poll accepts the rest together, and the acknowledgements travel with a fetch.
		handlers.Wait()
	}
	return ctx.Err()
}
