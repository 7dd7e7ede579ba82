package main

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/bench/internal/report"
	"example.com/payonce/bench/internal/rig"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/schemas"
)

const (
	// retriesPerSecond is how many of the waiting retries fall due.
	retriesPerSecond = 500
	dueHeader        = "payonce-due-at"

	// idPrefix gives an id the length of a real one.
	idPrefix = "00000000-0000-7000-8000-"
)

func orderID(number int) string { return fmt.Sprintf("%s%012d", idPrefix, number) }

// fill writes orders straight to a topic. headers may be nil.
func fill(ctx context.Context, t *rig.Trial, topic string, count int, headers func(number int) []kgo.RecordHeader) error {
	topic = t.Kafka.Name(topic)
	registry, err := schemas.NewRegistry(schemas.RegistryConfig{URL: t.RegistryURL})
	if err != nil {
		return err
	}
	codec, err := schemas.NewCodec[schemas.OrderCreated](ctx, registry, topic)
	if err != nil {
		return err
	}
	return t.Produce(ctx, count, func(number int) (record *kgo.Record, err error) {
		id := orderID(number)
		record = &kgo.Record{Topic: topic, Key: []byte(id)}
		if headers != nil {
			record.Headers = headers(number)
		}
		record.Value, err = codec.Encode(schemas.OrderCreated{
			OrderID: id, CustomerID: "c" + strconv.Itoa(number%rig.Customers), Amount: rig.Amount(number),
			Currency: "USD", PaymentMethod: rig.Healthy, CreatedAt: time.Now(),
		})
		return record, err
	})
}

// checkLedger holds the ledger's paid orders against the provider's charges.
// It returns when work on each began, by number.
func checkLedger(ctx context.Context, t *rig.Trial) (map[int]time.Time, error) {
	began, owed := map[int]time.Time{}, map[string]int64{}
	var id string
	var at time.Time
	rows, _ := t.DB.Query(ctx, `SELECT order_id, received_at FROM payments WHERE status = 'paid'`)
	_, err := pgx.ForEachRow(rows, []any{&id, &at}, func() error {
		number, err := strconv.Atoi(id[len(idPrefix):])
		began[number], owed[id] = at, rig.Amount(number)
		return err
	})
	if err == nil {
		err = t.CheckCharges(ctx, owed)
	}
	if err == nil {
		log.Printf("  each of %d orders was charged once", len(owed))
	}
	return began, err
}

// memory drains two backlogs, each with a new payment process. The provider
// answers at once, which saves minutes and makes garbage all the faster.
func (b *bench) memory(ctx context.Context) {
	b.drainBacklog(ctx, "memory/small", b.Million/10)
	b.drainBacklog(ctx, "memory/large", b.Million)
}

func (b *bench) drainBacklog(ctx context.Context, name string, backlog int) {
	b.trial(ctx, name, rig.Plan{}, func(t *rig.Trial, m *report.Measurement) error {
		if err := fill(ctx, t, kafka.OrdersTopic, backlog, nil); err != nil {
			return err
		}
		payment, err := t.Service(ctx, "payment")
		if err != nil {
			return err
		}
		began := time.Now()
		if err := drain(ctx, t, backlog, b.DrainLimit, t.Charged); err != nil {
			return err
		}
		took := time.Since(began)
		peak, err := payment.PeakMB()
		if err != nil {
			return err
		}
		payment.Stop()
		paid, err := checkLedger(ctx, t)
		if err != nil {
			return err
		}
		if b.DrainLimit == 0 && len(paid) != backlog {
			return fmt.Errorf("%d of %d orders were paid", len(paid), backlog)
		}
		m.Note, m.Reduced = fmt.Sprintf("%d of %d drained", len(paid), backlog), b.reduced() || len(paid) < backlog
		m.Add("peak_mb", peak)
		m.Add("drain_s", took.Seconds())
		log.Printf("  %s in %s, with a peak of %.0f MB", m.Note, took.Round(time.Second), peak)
		return nil
	})
}

// lateness lets retries fall due at a steady rate, with a tenth of a million still waiting behind the last.
func (b *bench) lateness(ctx context.Context) {
	plan := standard
	plan.Flags = []string{"--retry-delays", "24h,24h"} // a due time later than the topic's delay is capped at that delay
	b.trial(ctx, "lateness", plan, func(t *rig.Trial, m *report.Measurement) error {
		waiting, falling := b.Million/10, int((b.WarmUp+b.Window).Seconds()*retriesPerSecond)
		m.Note, m.Reduced = fmt.Sprintf("%d waiting, %d due a second", waiting, retriesPerSecond), b.reduced()
		retry, err := t.Service(ctx, "retry")
		if err != nil {
			return err
		}
		first := time.Now().Add(time.Second).Truncate(time.Millisecond)
		due := func(number int) time.Time { return first.Add(time.Duration(number) * time.Second / retriesPerSecond) }
		err = fill(ctx, t, kafka.RetryTopic(0), falling+waiting, func(number int) []kgo.RecordHeader {
			return []kgo.RecordHeader{{Key: dueHeader, Value: due(number).UTC().AppendFormat(nil, time.RFC3339Nano)}}
		})
		if err != nil {
			return err
		}
		if time.Since(first) > b.WarmUp {
			return fmt.Errorf("writing the retries took longer than the warm-up of %s: raise --warm-up", b.WarmUp)
		}

		if err := rig.Sleep(ctx, time.Until(due(falling))); err != nil {
			return err
		}
		err = drain(ctx, t, falling, 0, func(ctx context.Context) (paid int, err error) {
			err = t.DB.QueryRow(ctx, `SELECT count(*) FROM payments WHERE status = 'paid' AND order_id < $1`, orderID(falling)).Scan(&paid)
			return paid, err
		})
		if err != nil {
			return err
		}
		retry.Stop()
		began, err := checkLedger(ctx, t)
		if err != nil {
			return err
		}
		var waits []wait
		for number, at := range began {
			if at.Before(due(number)) {
				return fmt.Errorf("order %s was retried %s early", orderID(number), due(number).Sub(at))
			}
			waits = append(waits, wait{due(number), at})
		}
		_, err = b.addWaits(m, "", waits, first.Add(b.WarmUp))
		return err
	})
}
