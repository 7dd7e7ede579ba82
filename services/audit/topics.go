package audit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
)

const (
	recordsPerBatch = 2000
	// fetchTimeout outlasts the transaction of a crashed producer, which holds
	// readers up until it times out.
	fetchTimeout = 15 * time.Second

	// canceledByRequest is the payment service's failure code for an order that the shop cancelled.
	canceledByRequest = "canceled_by_request"
)

// A topic is one stage's records in one cluster.
type topic struct {
	stage    stage
	group    string // of the pipeline's consumer, if it has one
	leftover bool   // from a longer --retry-delays, so it may be deleted
}

// topics reads committed records from one cluster. It joins no group: its
// offsets are stored with what it has read.
type topics struct {
	cluster kafka.Config
	flag    string           // that names the cluster
	byName  map[string]topic // full names
	orders  *schemas.Codec[schemas.OrderCreated]
	results *schemas.Codec[schemas.PaymentCompleted]
	updates *schemas.Codec[schemas.PaymentEvent]

	groupsEvery time.Duration // how often the groups' offsets are read
	groupsAt    millis.Time

	client   *kgo.Client
	assigned map[partition]bool
	// afterGap holds the partitions whose next record is the first to survive a deletion.
	afterGap map[partition]bool
}

type partition struct {
	topic string
	id    int32
}

func (t *topics) read(ctx context.Context, p *progress, out *batchSender) error {
	if err := t.catchUp(ctx, p, out); err != nil {
		t.close() // the client may be ahead of p
		return fmt.Errorf("read Kafka (%s): %w", t.flag, err)
	}
	return nil
}

// catchUp reads up to where the topics end now, open transactions included.
func (t *topics) catchUp(ctx context.Context, p *progress, out *batchSender) error {
	start := millis.Now()
	unread, err := t.unreadEnds(ctx, p)
	if err != nil {
		return err
	}
	for len(unread) > 0 {
		records, err := t.poll(ctx)
		if err != nil {
			return err
		}
		b, next := batch{observations: make([]observation, 0, len(records))}, p.clone()
		for _, r := range records {
			where, s := partition{r.Topic, r.Partition}, t.byName[r.Topic].stage
			if t.afterGap[where] {
				delete(t.afterGap, where)
				next.BlindBefore[s] = max(next.BlindBefore[s], min(millis.Of(r.Timestamp), millis.Now()))
			}
			if err := t.add(ctx, &b, r, s, p); err != nil {
				return err
			}
			if next.Next.set(s, r.Partition, r.Offset+1); r.Offset+1 >= unread[where] {
				delete(unread, where)
			}
		}
		*p, b.progress = next, &next
		if err := out.send(ctx, b); err != nil {
			return err
		}
	}
	p.Through = start
	return nil
}

func (t *topics) poll(ctx context.Context) ([]*kgo.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	fetches := t.client.PollRecords(ctx, recordsPerBatch)
	if errors.Is(fetches.Err(), context.DeadlineExceeded) {
		return nil, fmt.Errorf("no record came for %s: a broker is away or a transaction is stuck", fetchTimeout)
	}
	return fetches.Records(), fetches.Err()
}

// add decodes a record into the batch.
func (t *topics) add(ctx context.Context, b *batch, r *kgo.Record, s stage, p *progress) error {
	if r.Attrs.IsControl() {
		return nil
	}
	// A producer sets its own timestamps, and a wrong one must not use up the grace.
	at := max(min(millis.Of(r.Timestamp), millis.Now()), p.Through, p.Replaced[s]+1)
	seen := observation{event: event{stage: s, at: at, partition: r.Partition, offset: r.Offset}, lostThrough: p.Replaced[s]}
	if s == completed && recovery.Resent(r.Headers) {
		seen.lostThrough = at
	}
	e, schemaID := &seen.event, retrytopic.Header(r.Headers, schemas.SchemaIDHeader)

	var err error
	switch {
	case s == updated:
		var update schemas.PaymentEvent
		update, err = t.updates.Decode(ctx, r.Value, schemaID)
		seen.orderID, seen.reference, seen.update = update.OrderID, update.Reference, &update
	case s.isHop() && retrytopic.ParseHeaders(r.Headers).Cause == deadletter.CauseInvalidCommand:
		// It says nothing of the order that its key may name, so it counts as undecodable.
	case s == completed || s == resultCopied:
		var result schemas.PaymentCompleted
		result, err = t.results.Decode(ctx, r.Value, schemaID)
		seen.orderID, e.amount, e.currency, e.status = result.OrderID, result.Amount, currencyCode(result.Currency), failed
		e.providerRef, seen.reference = text.Clean(result.ProviderRef, maxIDBytes), result.Reference
		if result.Status == schemas.StatusPaid {
			e.status = paid
			e.setCaptured(result.Captured())
		}
		e.canceled = e.status == failed && result.FailureCode == canceledByRequest
	default:
		var order schemas.OrderCreated
		order, err = t.orders.Decode(ctx, r.Value, schemaID)
		seen.orderID, e.amount, e.currency = order.OrderID, order.Amount, currencyCode(order.Currency)
		seen.reference = order.Reference
		if order.CreatedAt.UnixMilli() > 0 { // a producer that leaves it out sends 0
			seen.created = millis.Of(order.DueAt())
		}
	}
	if s.isHop() {
		headers := retrytopic.ParseHeaders(r.Headers)
		e.step = max(headers.Attempts+headers.Replays, 1)
		// Any other record got here by failing, or by a replay that cannot have been made before.
		e.resent = s == firstRetry && (headers.Attempts == 0 || recovery.MarkedResent(r.Headers))
	}

	switch {
	case err != nil && !schemas.IsRecordFault(err):
		return err
	case errors.Is(err, schemas.ErrWithheld) && usableID(string(r.Key)):
		b.observations = append(b.observations, unreadObservation(string(r.Key), err))
		fallthrough
	case err != nil || !usableID(seen.orderID):
		b.undecodable = append(b.undecodable, *e)
	default:
		b.observations = append(b.observations, seen)
	}
	return nil
}

func (t *topics) close() {
	if t.client != nil {
		t.client.Close()
		t.client = nil
	}
}
