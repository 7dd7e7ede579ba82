package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/text"
)

// A demo can be given real parts by accident, since it reads the same variables
// as a deployment. Its mock would then mark real orders paid, and two demos would
// each take orders that only the other's mock knows. So before it changes anything
// in a part that it was given, the demo makes sure that the part is its own.

// holdDatabase keeps other demos out of the database until the process ends.
func holdDatabase(p *process, db *database.DB) error {
	const (
		lock = "demo"
		wait = 2 * time.Second // for the server to notice that the last demo was killed
	)
	taken := make(chan error, 1)
	var first sync.Once
	p.background(func(ctx context.Context) error {
		// An outage of the database costs the lock, which is then taken again.
		for ctx.Err() == nil {
			err := db.TryWithLock(ctx, lock, wait, func(held context.Context, _ *database.Session) error {
				first.Do(func() { taken <- nil })
				<-held.Done()
				return nil
			})
			first.Do(func() { taken <- err })
			_ = backoff.Sleep(ctx, time.Second)
		}
		return nil
	})
	err := <-taken
	if errors.Is(err, database.ErrLockHeld) {
		return errors.New("another demo is using this database: stop it, or give this one another --database")
	}
	return err
}

// demoGroup has no members. Its one commit marks topics as a demo's, and holds
// the demo's deployment name.
const demoGroup = "demo"

// A topicClaim is the demo's right to the topics on brokers that it was given.
// The zero value is for the embedded broker, and marks nothing.
type topicClaim struct {
	kafka kafka.Config

	demos      bool   // no orders but a demo's have been in the topics
	deployment string // as the last demo marked them
}

var errTopicsTaken = errors.New("give the demo its own --topic-prefix, or run it without --brokers and its variable")

// claim refuses topics with orders that neither a demo nor this ledger has
// seen, and topics that a payment service is reading. It changes nothing.
func (c *topicClaim) claim(ctx context.Context, p pipeline) error {
	client, err := p.kafka.NewClient(kgo.FetchIsolationLevel(kgo.ReadUncommitted()))
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	c.kafka, c.demos = p.kafka, true
	ctx, cancel := context.WithTimeout(ctx, time.Minute+p.kafka.SessionTimeout)
	defer cancel()

	orders := c.kafka.Name(kafka.OrdersTopic)
	held, err := countRecords(ctx, admin, orders)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil
	}
	if err == nil {
		err = c.checkOrders(ctx, client, p.db, orders, held)
	}
	if err == nil {
		err = c.awaitNoReader(ctx, admin)
	}
	if err != nil {
		return fmt.Errorf("the demo cannot use topic %s: %w", orders, err)
	}
	return nil
}

func countRecords(ctx context.Context, admin *kadm.Client, topic string) (held int64, err error) {
	starts, startErr := admin.ListStartOffsets(ctx, topic)
	ends, endErr := admin.ListEndOffsets(ctx, topic)
	ends.Each(func(end kadm.ListedOffset) { held += end.Offset - starts[topic][end.Partition].Offset })
	return held, cmp.Or(startErr, endErr, starts.Error(), ends.Error())
}

func (c *topicClaim) checkOrders(ctx context.Context, client *kgo.Client, db *database.DB, topic string, held int64) error {
	commits, err := kadm.NewClient(client).FetchOffsets(ctx, c.kafka.Name(demoGroup))
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	mark, marked := commits.Lookup(topic, 0)
	if c.demos, c.deployment = marked || held == 0, mark.Metadata; c.demos {
		return nil
	}

	// The topics are still this ledger's own if it has one of their oldest orders.
	var known int64
	if db.WithContext(ctx).Migrator().HasTable("payments") {
		client.AddConsumeTopics(topic)
		defer client.PurgeTopicsFromConsuming(topic)
		fetches := client.PollRecords(ctx, 500)
		var ids []string
		fetches.EachRecord(func(r *kgo.Record) {
			if text.Check(string(r.Key), 255) == nil {
				ids = append(ids, string(r.Key))
			}
		})
		if err := cmp.Or(fetches.Err(), db.WithContext(ctx).Table("payments").Where("order_id IN ?", ids).Count(&known).Error); err != nil {
			return err
		}
	}
	if known == 0 {
		return fmt.Errorf("it holds the orders of another ledger: %w", errTopicsTaken)
	}
	return nil
}

// awaitNoReader waits because a demo that was killed stays in its group until its session ends.
func (c *topicClaim) awaitNoReader(ctx context.Context, admin *kadm.Client) error {
	const margin = 8 * time.Second
	group := c.kafka.Name("payment")
	for deadline := time.Now().Add(c.kafka.SessionTimeout + margin); time.Now().Before(deadline); {
		groups, err := admin.DescribeGroups(ctx, group)
		if err = cmp.Or(err, groups.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return err
		}
		if len(groups[group].Members) == 0 {
			return nil
		}
		if err := backoff.Sleep(ctx, 250*time.Millisecond); err != nil {
			return err
		}
	}
	return fmt.Errorf("another process is charging its orders: %w", errTopicsTaken)
}

// mark lets the next demo use the topics, which must exist by now, without this one's ledger.
func (c *topicClaim) mark(ctx context.Context, deployment string) error {
	if !c.demos {
		return nil
	}
	client, err := c.kafka.NewClient()
	if err != nil {
		return err
	}
	defer client.Close()
	var mark kadm.Offsets
	mark.Add(kadm.Offset{Topic: c.kafka.Name(kafka.OrdersTopic), LeaderEpoch: -1, Metadata: deployment})
	// A broker may not have heard of a new topic yet.
	for failures := 1; ; failures++ {
		err := kadm.NewClient(client).CommitAllOffsets(ctx, c.kafka.Name(demoGroup), mark)
		if err == nil {
			return nil
		}
		if !kerr.IsRetriable(err) || failures == 10 || backoff.Sleep(ctx, backoff.Delay(failures)) != nil {
			return fmt.Errorf("mark the topics as a demo's: %w", err)
		}
	}
}
