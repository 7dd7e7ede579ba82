package deadletter

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
)

// workTimeout bounds one call to Work, with the calls to the provider that it makes.
const workTimeout = 20 * time.Second

// callWork loads a letter's record and passes it to one of Work's methods.
func (s *Service) callWork(ctx context.Context, l letter, call func(context.Context, *kgo.Record) (Outcome, error)) (Outcome, error) {
	if l.isNeverWork() {
		return Unrelated, nil
	}
	ctx, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	raw, err := findRecord(s.db.WithContext(ctx), l)
	if err != nil {
		return Unsettled, err
	}
	return call(ctx, raw.kafka())
}

// describe calls Work.Describe, and returns an empty Summary if that panics. The record may be a dead letter
// precisely because it causes a panic.
func (s *Service) describe(ctx context.Context, record *kgo.Record) (about Summary, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			s.log.ErrorContext(ctx, "describing a dead letter panicked", "panic", text.Clean(fmt.Sprint(cause), maxErrorBytes))
		}
	}()
	return s.work.Describe(ctx, record)
}

// needsOperator reports whether an error from Work says that only an operator's resolution can end the letter.
func needsOperator(err error) bool {
	route, _ := retrytopic.Classify(err)
	return route == retrytopic.RouteDeadLetter
}
