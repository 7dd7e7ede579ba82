package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/metadata"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/txkafka"
)

const (
	// maxIDBytes bounds an order's id. The ledger takes no longer one.
	maxIDBytes = 255
	// maxLetterBytes is the size of the dead letters that are looked up or stored together.
	maxLetterBytes = 1 << 20
)

// gather notes what each witness says of the lost period, and of every order that is still under way.
//
// It reads in the direction in which an order travels: tables, outboxes, positions, topics, the provider. An
// order that moves on meanwhile is then seen at its next place, and is never taken for lost.
func (p *pass) gather(ctx context.Context) error {
	for _, step := range []func(context.Context) error{
		p.gatherRows, p.gatherOutboxes, p.readPositions, p.gatherEvents, p.gatherCommands,
		p.gatherLetters, p.gatherResults, p.gatherUpdates, p.gatherIntents, p.gatherReversals,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return p.facts.index(ctx)
}

// note drops a fact about an id that no order can have.
func (p *pass) note(step string, f fact) error {
	p.progress(step, 1)
	if f.orderID == "" || text.Check(f.orderID, maxIDBytes) != nil {
		return nil
	}
	return p.facts.add(f)
}

// topicsSince is the time from which either database may lack what the topics have.
func (p *pass) topicsSince() time.Time { return earlier(p.period.ledger, p.period.orders) }

func earlier(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }
func later(a, b time.Time) time.Time   { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }

func (p *pass) gatherRows(ctx context.Context) error {
	retention, err := p.resultsRetention(ctx)
	if err != nil {
		return err
	}
	// Nothing says how much Kafka has lost, so then every result that it should have is looked for.
	kept := time.Now().Add(-retention)
	if p.period.scanned = p.topicsSince(); p.period.kafkaLost {
		p.period.scanned = earlier(p.period.scanned, kept)
	}
	p.period.results = later(p.period.scanned, kept)

	err = p.Orders.Scan(ctx, p.topicsSince(), each(func(row Row) error {
		f := fact{orderID: row.OrderID, keyHash: row.KeyHash, reference: row.Reference}
		for _, command := range row.Outstanding() {
			f.Requests = append(f.Requests, request{PaymentCommand: command})
		}
		if row.Phase == schemas.PhaseScheduled {
			f.marks = wasScheduled
		}
		return p.note("orders read", f)
	}))
	if err != nil {
		return err
	}
	return p.Ledger.Scan(ctx, p.period.scanned, each(func(row Row) error {
		was := wasPending
		if row.ended() {
			was = wasSettled
		}
		return p.note("payments read", fact{orderID: row.OrderID, keyHash: row.KeyHash, reference: row.Reference, marks: was, Sequence: row.Sequence})
	}))
}

// resultsRetention is how long the payments topic keeps a result, at most as long as setup would have it.
func (p *pass) resultsRetention(ctx context.Context) (time.Duration, error) {
	topics, err := kafka.DescribeTopics(ctx, p.kafka, kafka.PaymentsTopic)
	if ms, _ := strconv.ParseInt(topics[kafka.PaymentsTopic].Settings["retention.ms"], 10, 64); ms > 0 && ms < kafka.EventRetention.Milliseconds() {
		return time.Duration(ms) * time.Millisecond, err
	}
	return kafka.EventRetention, err
}

func each[T any](visit func(T) error) func([]T) error {
	return func(page []T) error {
		for _, item := range page {
			if err := visit(item); err != nil {
				return err
			}
		}
		return nil
	}
}

func (p *pass) gatherOutboxes(ctx context.Context) error {
	meanings := map[string]marks{p.kafka.Name(kafka.PaymentsTopic): resultQueued, p.kafka.Name(kafka.RetryTopic(0)): waiting, p.kafka.Name(kafka.OrdersTopic): eventQueued}
	for _, events := range []*outbox.Outbox{p.order.Waiting, p.order.Outbox, p.payments.Outbox, p.Letters.Outbox()} {
		err := events.EachQueued(ctx, each(func(q outbox.Queued) (err error) {
			f, record := fact{orderID: q.Key, marks: meanings[q.Topic]}, &kgo.Record{Key: []byte(q.Key), Value: q.Value}
			switch {
			case q.Topic == p.kafka.Name(kafka.CommandsTopic):
				f, err = p.commandFact(ctx, record, true)
			case q.Topic == p.kafka.Name(kafka.EventsTopic):
				f, err = p.updateFact(ctx, record, true)
			case f.marks == 0:
				return nil
			}
			return errors.Join(err, p.note("unsent events read", f))
		}))
		if err != nil {
			return err
		}
	}
	return nil
}

// readPositions notes how far each topic's consumers are.
func (p *pass) readPositions(ctx context.Context) error {
	groups := map[string]string{
		kafka.OrdersTopic: kafka.PaymentGroup, kafka.PaymentsTopic: kafka.StatusGroup, kafka.CommandsTopic: kafka.CommandsTopic, kafka.EventsTopic: kafka.EventsGroup,
	}
	for _, topic := range p.payments.Chain.Topics()[1:] {
		groups[topic] = topic
	}
	p.positions = map[string]map[int32]kadm.OffsetResponse{}
	for topic, group := range groups {
		positions, err := kadm.NewClient(p.client).FetchOffsets(ctx, p.kafka.Name(group))
		if err = errors.Join(err, positions.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
			return fmt.Errorf("read the position of group %s: %w", p.kafka.Name(group), err)
		}
		p.positions[topic] = positions[p.kafka.Name(topic)]
	}
	return nil
}

// readTopic hands over a topic's records since a time, and all that its consumers have yet to finish.
func (p *pass) readTopic(ctx context.Context, topic string, since time.Time, visit func(record *kgo.Record, unread bool) error) error {
	reader, err := p.kafka.NewReader(p.kafka.Name(topic))
	if err != nil {
		return err
	}
	defer reader.Close()
	ends, err := reader.Ends(ctx)
	if errors.Is(err, kerr.UnknownTopicOrPartition) && (p.DryRun || p.payments.Chain.IsLeftover(topic)) {
		return nil
	} else if err != nil {
		return err
	}
	from, err := reader.At(ctx, since)
	if err != nil {
		return err
	}

	finished := map[int32]func(int64) bool{}
	for partition, end := range ends {
		position := p.positions[topic][partition]
		if position.At > end { // the topic was made again, so its consumer will start over
			position = kadm.OffsetResponse{}
		}
		finished[partition], from[partition] = txkafka.Finished(position.At, position.Metadata), min(from[partition], position.At)
	}
	readErr := reader.Read(ctx, from, func(record *kgo.Record) (done bool) {
		isFinished := finished[record.Partition] // nil for a partition that was added just now
		err = visit(record, isFinished == nil || !isFinished(record.Offset))
		return err != nil
	})
	return errors.Join(err, readErr)
}

func (p *pass) gatherEvents(ctx context.Context) error {
	topics := p.payments.Chain.Topics()
	for _, topic := range topics[:len(topics)-1] {
		step := "records read on " + p.kafka.Name(topic)
		err := p.readTopic(ctx, topic, p.topicsSince(), func(record *kgo.Record, unread bool) error {
			f, err := p.eventFact(ctx, record)
			if err != nil {
				return err
			}
			if unread {
				f.marks |= waiting
			}
			if topic == kafka.OrdersTopic && f.Event != nil {
				f.marks |= onOrders
			}
			return p.note(step, f)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// eventFact has an event only if the payment service would accept the record. If the registry withholds
// its schema, the record may still be an order, and its key tells which. Any other is junk, and about no order.
func (p *pass) eventFact(ctx context.Context, record *kgo.Record) (fact, error) {
	event, err := p.Events.Decode(ctx, record.Value, retrytopic.Header(record.Headers, schemas.SchemaIDHeader))
	switch {
	case errors.Is(err, schemas.ErrWithheld):
		return fact{orderID: string(record.Key)}, nil
	case schemas.IsRecordFault(err):
		return fact{}, nil
	case err != nil:
		return fact{}, err
	}
	event, ok := p.Ledger.Check(event, record.Key)
	if !ok || event.NotBefore != nil && event.NotBefore.After(time.Now().Add(clockMargin)) {
		return fact{}, nil
	}
	order := orderIn(event, record)
	return fact{orderID: event.OrderID, keyHash: order.KeyHash, reference: event.Reference, Event: order}, nil
}

// orderIn bounds the event's times, since a producer can claim one that JSON cannot hold.
func orderIn(event schemas.OrderCreated, record *kgo.Record) *Order {
	event.CreatedAt = millis.Of(event.CreatedAt).Time()
	if event.NotBefore != nil {
		event.NotBefore = new(millis.Of(*event.NotBefore).Time())
	}
	return &Order{event, KeyHashOf(record.Headers)}
}

func (p *pass) gatherLetters(ctx context.Context) error {
	note := func(record *kgo.Record, mark marks) error {
		f, err := p.eventFact(ctx, record)
		if err != nil {
			return err
		}
		f.marks = mark
		return p.note("dead letters that the database lacks", f)
	}
	return p.eachLostLetter(ctx, func(record *kgo.Record) error { return note(record, waiting) }, each(func(record *kgo.Record) error {
		p.lostLetters = true
		return note(record, letterLost)
	}))
}

// eachLostLetter goes through the whole dead-letter topic, since a letter can be stored long after it was written.
// Those that the database lacks go to lost. While the services run, one that the consumer has yet to store goes to unread.
// After a loss its position is no guide: a consumer that has stored a record commits that some time later.
func (p *pass) eachLostLetter(ctx context.Context, unread func(*kgo.Record) error, lost func([]*kgo.Record) error) error {
	var batch []*kgo.Record
	var bytes int
	flush := func() error {
		missing, err := p.Letters.Missing(ctx, batch)
		if batch, bytes = nil, 0; err != nil || len(missing) == 0 {
			return err
		}
		return lost(missing)
	}
	err := p.readTopic(ctx, p.payments.Chain.DeadLetters, time.Time{}, func(record *kgo.Record, isUnread bool) error {
		if isUnread && !p.period.stopped {
			return unread(record)
		}
		if batch, bytes = append(batch, record), bytes+kafkaclient.RecordSize(record); len(batch) < PageSize && bytes < maxLetterBytes {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

func (p *pass) gatherResults(ctx context.Context) error {
	step := "records read on " + p.kafka.Name(kafka.PaymentsTopic)
	// A result is written after its payment was settled, but by another clock.
	return p.readTopic(ctx, kafka.PaymentsTopic, p.period.scanned.Add(-clockMargin), func(record *kgo.Record, unread bool) error {
		result, err := p.Results.Decode(ctx, record.Value, retrytopic.Header(record.Headers, schemas.SchemaIDHeader))
		switch {
		case errors.Is(err, schemas.ErrWithheld): // it may be the order's result, so that is not sent again
			return p.note(step, fact{orderID: string(record.Key), marks: onPayments})
		case schemas.IsRecordFault(err):
			return nil
		case err != nil:
			return err
		}
		at := millis.Of(result.CompletedAt).Time()
		if text.Check(result.Reference, maxIDBytes) != nil {
			result.Reference = ""
		}
		f := fact{orderID: result.OrderID, reference: result.Reference, marks: onPayments, Result: &Row{
			Order: Order{OrderCreated: schemas.OrderCreated{
				OrderID: result.OrderID, Amount: result.Amount, Currency: text.Clean(result.Currency, maxIDBytes), Reference: result.Reference, CreatedAt: at,
			}},
			Outcome: Outcome{
				Status: result.Status, IntentID: text.Clean(result.ProviderRef, maxIDBytes), Captured: max(result.AmountCaptured, 0), At: at,
				FailureCode: text.Clean(result.FailureCode, maxIDBytes), AdviceCode: text.Clean(result.AdviceCode, maxIDBytes),
			},
		}}
		if unread {
			f.marks |= resultUnread
		}
		return p.note(step, f)
	})
}

func (p *pass) gatherIntents(ctx context.Context) error {
	return p.Ledger.ListIntents(ctx, p.period.ledger, each(func(intent provider.Intent) error {
		f := fact{orderID: intent.OrderID}
		switch {
		case intent.Deployment == p.Ledger.Deployment() && intent.Amount > 0:
			// Anybody who can use the account can edit an intent's metadata.
			if metadata.Pairs(intent.Metadata).Check() != nil {
				intent.Metadata = nil
			}
			if text.Check(intent.Reference, maxIDBytes) != nil {
				intent.Reference = ""
			}
			if _, whole := p.Ledger.Check(orderOf(intent).OrderCreated, nil); !whole || !validKeyHash(intent.KeyHash) {
				intent.KeyHash, intent.CustomerID, intent.PaymentMethod = "", "", ""
			}
			f.keyHash, f.reference, f.Intent = intent.KeyHash, intent.Reference, &intent
		case intent.Deployment == "" && (intent.State == provider.IntentSucceeded || intent.State == provider.IntentProcessing):
			f.marks = foreignCharge
		default:
			f.orderID = ""
		}
		return p.note("intents listed", f)
	}))
}
