package main

import (
	"context"
	"errors"
	"log"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"example.com/payonce/bench/internal/rig"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
)

const (
	warmWriters = 6
	// The broker is warm once its compilers take under warmShare of a core for a warmStep.
	warmShare = 0.04
	warmStep  = 3 * time.Second
	warmLimit = 2 * time.Minute
)

// warmBroker exercises Kafka until its JVM has stopped compiling. At a pipeline's
// pace that takes many minutes and a tenth of the machine, which the first
// contenders would pay for.
func (b *bench) warmBroker(ctx context.Context) error {
	log.Print("warming the broker up")
	return b.rig.Try(ctx, rig.Plan{Name: "warm-up"}, func(t *rig.Trial) error {
		ctx, warm := context.WithTimeout(ctx, warmLimit)
		defer warm()
		work, ctx := errgroup.WithContext(ctx)
		for i := range warmWriters {
			work.Go(func() error { return writeTransactions(ctx, t, "warm-"+strconv.Itoa(i)) })
		}
		work.Go(func() error { return copyRecords(ctx, t) })
		if slices.Contains(b.chosen(), "share") {
			work.Go(func() error { return shareRecords(ctx, t) })
		}

		var before time.Duration
		for rig.Sleep(ctx, warmStep) == nil {
			used, err := b.rig.BrokerCompiling()
			if err != nil || (used-before).Seconds() < warmShare*warmStep.Seconds() {
				warm()
				return errors.Join(err, work.Wait())
			}
			before = used
		}
		return work.Wait()
	})
}

// writeTransactions does what a relay does, without a pause.
func writeTransactions(ctx context.Context, t *rig.Trial, id string) error {
	transactor, err := kafkaclient.NewTransactor(ctx, t.Kafka.Cluster(), id)
	if err != nil {
		return err
	}
	defer transactor.Close()
	topic := t.Kafka.Name(kafka.OrdersTopic)
	position := kafkaclient.Offsets{Group: t.Kafka.Name(id), Positions: []kafkaclient.Position{{Topic: topic, Metadata: id}}}
	records := make([]*kgo.Record, stockPartitions)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Key: []byte(orderID(i)), Value: make([]byte, 100)}
	}
	for err == nil {
		err = transactor.Commit(ctx, records, position)
	}
	return unlessEnded(ctx, err)
}

// copyRecords does what a stock consumer does: it reads, writes and commits.
func copyRecords(ctx context.Context, t *rig.Trial) error {
	client, err := t.Kafka.NewClient(kgo.ConsumerGroup(t.Kafka.Name("warm")), kgo.ConsumeTopics(t.Kafka.Name(kafka.OrdersTopic)),
		kgo.DisableAutoCommit(), kgo.ProducerLinger(0), kgo.DefaultProduceTopic(t.Kafka.Name(kafka.PaymentsTopic)))
	if err != nil {
		return err
	}
	defer client.Close()
	for err == nil {
		err = errors.Join(client.PollFetches(ctx).Err(), client.ProduceSync(ctx, kgo.StringRecord("result")).FirstErr(),
			client.CommitUncommittedOffsets(ctx))
	}
	return unlessEnded(ctx, err)
}

// shareRecords does what a member of a share group does, for which the broker has code of its own.
func shareRecords(ctx context.Context, t *rig.Trial) error {
	if err := t.ConfigureShareGroup(ctx, "warm-share"); err != nil {
		return unlessEnded(ctx, err)
	}
	client, err := t.Kafka.NewClient(kgo.ShareGroup(t.Kafka.Name("warm-share")), kgo.ConsumeTopics(t.Kafka.Name(kafka.OrdersTopic)))
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		client.PollFetches(ctx) // it accepts the poll before it, and an error only delays the warming
	}
	return nil
}

func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}
