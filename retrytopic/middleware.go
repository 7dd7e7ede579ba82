package retrytopic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"

	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/text"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/txkafka"
)

// Middleware sends a message whose handler fails on to the chain's next topic. It is for a router of
// your own, which needs three more things:
//
//   - a txkafka.PubSub as subscriber and publisher, with this chain's DueAt and Fallbacks in its Config;
//   - the txkafka.Transactional middleware, added before this one;
//   - a handler, added with a publisher, for the source and for each retry topic.
//
// Messages from other topics pass through untouched. A handler that succeeds may have outputs.
func (c Chain) Middleware(next message.HandlerFunc) message.HandlerFunc {
	return newForwarder(Config{}, c).middleware(next)
}

// Fallbacks is for txkafka.Config.Fallbacks. It makes a dead letter of a hop that its topic refuses.
func (c Chain) Fallbacks(ctx context.Context, refused *kgo.Record, refusal error) ([]*kgo.Record, error) {
	return newForwarder(Config{}, c).fallbacks(ctx, refused, refusal)
}

// forwarder turns a handler's failures into hops.
type forwarder struct {
	Config
	chain Chain
}

func newForwarder(cfg Config, chain Chain) forwarder {
	cfg.Logger, cfg.KeyName = cmp.Or(cfg.Logger, slog.Default()), cmp.Or(cfg.KeyName, "key")
	if cfg.Observer.Hop == nil {
		cfg.Observer.Hop = func(string, string) {}
	}
	return forwarder{cfg, chain}
}

// middleware acks a failed record too, with its copy for the next topic as the output.
func (f forwarder) middleware(next message.HandlerFunc) message.HandlerFunc {
	recovering := middleware.Recoverer(next)
	return func(msg *message.Message) (outputs []*message.Message, err error) {
		record := txkafka.RecordOf(msg)
		if record == nil {
			return nil, errors.New("retrytopic: the message does not come from a txkafka subscriber")
		}
		if _, _, ok := f.chain.locate(record.Topic); !ok {
			return next(msg)
		}
		f.observeLateness(record)

		ctx := tracing.WithTraceParent(msg.Context(), string(Header(record.Headers, tracing.Header)))
		ctx, span := tracing.StartSpan(ctx, "process "+record.Topic, attribute.String("messaging.destination.name", record.Topic))
		defer span.End()
		msg.SetContext(ctx)

		if err = kafkaclient.CheckReadable(record); err != nil {
			err = DeadLetter(CauseTooLarge, fmt.Errorf("%s: %w", record.Topic, err))
		} else if outputs, err = recovering(msg); err == nil {
			return outputs, nil
		}
		route, cause := Classify(err)
		span.SetStatus(codes.Error, cause)
		if route == RouteWait || ctx.Err() != nil {
			return nil, err
		}
		msg.SetContext(ctx)         // the handler may have replaced it
		txkafka.DiscardOutputs(msg) // the retry will publish them again
		return f.forward(ctx, record, cause, err)
	}
}

func (f forwarder) forward(ctx context.Context, record *kgo.Record, cause string, failure error) ([]*message.Message, error) {
	out := f.chain.hop(record, failure, tracing.TraceParent(ctx), time.Now())
	f.Observer.Hop(out.Topic, cause)
	level := slog.LevelInfo
	if out.Topic == f.chain.DeadLetters || cause == CausePanic {
		level = slog.LevelWarn
	}
	f.Logger.Log(ctx, level, "attempt failed",
		"topic", record.Topic, "to", out.Topic, "cause", cause, "error", failure, f.KeyName, text.Clean(string(record.Key), maxNameBytes))
	if !fits(out) { // only a compressed record, a raised limit or thousands of headers get here
		letters, err := f.fallbacks(ctx, out, kerr.MessageTooLarge)
		if err != nil {
			return nil, err
		}
		out = letters[0]
	}
	return []*message.Message{txkafka.NewMessage(out)}, nil
}

func (f forwarder) observeLateness(record *kgo.Record) {
	if f.Observer.Late == nil || record.Topic == f.chain.Source {
		return
	}
	due := f.chain.DueAt(record)
	if due.Before(record.Timestamp) { // a replay is due when it arrives
		due = record.Timestamp
	}
	f.Observer.Late(max(time.Since(due), 0))
}
