package notify

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"example.com/payonce/retrytopic"
	"example.com/payonce/txkafka"
)

// The results of an attempt. A failure's is also its cause, in the headers and in a dead letter.
const (
	resultDelivered  = "delivered"
	causeNoAnswer    = "no_answer"
	causeNotAccepted = "not_accepted"
	causeUndecodable = "undecodable"
)

var errStopping = errors.New("shutting down")

// deliver handles a record of any topic in a chain. Its error says where the record goes next.
func (s *Service) deliver(msg *message.Message, decode decoder, firstTry bool) error {
	ctx := msg.Context()
	e, err := decode(ctx, txkafka.RecordOf(msg))
	if err == nil && (e.Type == "" || firstTry && e.Timestamp.Before(s.cfg.Since)) {
		return nil
	}
	var retryAfter time.Duration
	if err == nil {
		retryAfter, err = s.send(ctx, e, firstTry)
	}
	if err == nil {
		s.attempts.WithLabelValues(resultDelivered).Inc()
	} else if route, cause := retrytopic.Classify(err); route != retrytopic.RouteWait {
		s.attempts.WithLabelValues(cause).Inc()
	}

	s.rest(ctx, retryAfter, firstTry)
	return err
}

// rest waits out a Retry-After before the hop, since a retry topic has one delay for all its records. The record
// holds no slot meanwhile. Only so many first tries may wait, or they would keep new results out of their consumer.
func (s *Service) rest(ctx context.Context, wait time.Duration, firstTry bool) {
	if firstTry {
		select {
		case s.resting <- struct{}{}:
			defer func() { <-s.resting }()
		default:
			return
		}
	}
	select {
	case <-time.After(wait):
	case <-txkafka.Stopping(ctx):
	case <-ctx.Done():
	}
}

// send waits for a slot, and makes one attempt. Retries may have only half of the slots,
// so that the backlog of an outage does not keep new results waiting.
func (s *Service) send(ctx context.Context, e event, firstTry bool) (retryAfter time.Duration, err error) {
	body, err := json.Marshal(e)
	if err != nil {
		return 0, retrytopic.DeadLetter(causeUndecodable, err)
	}
	needed := []chan struct{}{s.retrySlots, s.slots}
	if firstTry {
		needed = needed[1:]
	}
	for _, slots := range needed {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-txkafka.Stopping(ctx):
			return 0, retrytopic.Wait(errStopping)
		case <-ctx.Done():
			return 0, retrytopic.Wait(ctx.Err())
		}
	}
	return s.shop.post(ctx, e.id(), body)
}
