package payment

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
	"example.com/payonce/services/payment/internal/resilience"
	"example.com/payonce/txkafka"
)

func (s *Service) decode(ctx context.Context, record *kgo.Record) (schemas.OrderCreated, error) {
	event, err := s.orders.Decode(ctx, record.Value, retrytopic.Header(record.Headers, schemas.SchemaIDHeader))
	if err != nil && !schemas.IsRecordFault(err) {
		return event, fmt.Errorf("%w: %w", errRegistry, err)
	}
	return event, err
}

// newAttempt checks an event, and prepares an attempt at its order.
func (s *Service) newAttempt(event schemas.OrderCreated, record *kgo.Record, request resilience.Request) (attempt, error) {
	a, err := s.attemptAt(recovery.Order{OrderCreated: event, KeyHash: recovery.KeyHashOf(record.Headers)}, record.Key)
	if err != nil {
		return attempt{}, err
	}
	retry := retrytopic.ParseHeaders(record.Headers)
	a.orderedAt = earliest(a.orderedAt, record.Timestamp)
	a.topic, a.replay = strings.TrimPrefix(record.Topic, s.deps.Kafka.Prefix), retry.Replays > 0
	if len(retry.History) > 0 {
		a.orderedAt = earliest(a.orderedAt, retry.History[0].At)
	}
	stage := slices.Index(s.deps.Chain.Topics(), a.topic)
	// A duplicate skips an attempt that another duplicate has made, except on the last topic. If the ledger's
	// note were stale, skipping there would make a dead letter of an order that was never tried.
	// An order that is sent again after a gap never skips either.
	if !s.deps.Chain.LastTry(a.topic) && !recovery.Resent(record.Headers) {
		a.position = chainPosition{Replays: retry.Replays, Topics: stage + 1}
	}

	request.OrderID, request.Replay = a.order.ID, a.replay
	if a.replay {
		request.Topic, request.Load = record.Topic, replayLoad(s.deps.Tuning, record, stage)
	}
	a.provider = s.guardedProvider(request)
	return a, nil
}

// attemptAt is the part of an attempt that depends on no record.
func (s *Service) attemptAt(event recovery.Order, key []byte) (attempt, error) {
	order, err := checkOrder(event.OrderCreated, key)
	order.KeyHash = event.KeyHash
	return attempt{
		ledger: s.ledger, binding: s.binding, recent: s.recent, providerCheck: s.providerCheck, actionTimeout: s.actionTimeout,
		order: order, dueAt: event.DueAt(), orderedAt: event.DueAt(),
	}, err
}

// attemptFor prepares an attempt that starts no charge, from the ledger's row alone.
func (s *Service) attemptFor(p payment) attempt {
	// A row that a recovery has put back can lack the payer. It is settled then, so no call needs the order.
	a, _ := s.attemptAt(recovery.Order{OrderCreated: p.event(p.orderedAt()), KeyHash: p.KeyHash}, nil)
	a.topic, a.provider = sweepTopic, s.guardedProvider(resilience.Request{Operator: true})
	return a
}

func (s *Service) guardedProvider(request resilience.Request) *guardedProvider {
	return &guardedProvider{adapter: s.adapter, caller: s.guard.NewCaller(request), accountProven: s.binding.verified.Load}
}

// replayLoad is the fraction that a record uses of the quota for waiting replays in its topic's consumer.
// On the first retry topic, the quota is an eighth of the places in flight and of the held bytes.
// It is half on the later topics, where a replay that is turned away would start its attempts again.
func replayLoad(tuning txkafka.Tuning, record *kgo.Record, stage int) float64 {
	// More than the default in flight could fill the window of a partition's unfinished offsets.
	const mostPlaces, defaultBytes = 1024, 16 << 20
	places, bytes := min(cmp.Or(tuning.MaxInFlight, mostPlaces), mostPlaces), cmp.Or(tuning.MaxHeldBytes, defaultBytes)
	quota := 1.0 / 8
	if stage > 1 {
		quota = 1.0 / 2
	}
	return max(1/float64(places), float64(kafkaclient.RecordSize(record))/float64(bytes)) / quota
}
