package telemetry

import (
	"context"
	"io"
	"log/slog"

	"go.opentelemetry.io/otel/trace"

	"example.com/payonce/internal/text"
)

// NewLogger returns a logger that adds order_id and trace_id to an entry when
// its context has them.
func NewLogger(cfg Config, w io.Writer) *slog.Logger {
	opts := &slog.HandlerOptions{Level: levels[fold(cfg.LogLevel)]}
	w = text.SafeJSONWriter(w)
	if fold(cfg.LogFormat) == "json" {
		return slog.New(contextHandler{slog.NewJSONHandler(w, opts)})
	}
	return slog.New(contextHandler{slog.NewTextHandler(w, opts)})
}

// NewJSONHandler writes NewLogger's entries as JSON for another destination,
// each in one Write. replace is slog's ReplaceAttr.
func NewJSONHandler(cfg Config, w io.Writer, replace func([]string, slog.Attr) slog.Attr) slog.Handler {
	opts := &slog.HandlerOptions{Level: levels[fold(cfg.LogLevel)], ReplaceAttr: replace}
	return contextHandler{slog.NewJSONHandler(text.SafeJSONWriter(w), opts)}
}

type orderIDKey struct{}

// WithOrderID returns a context whose log entries carry the order's id.
func WithOrderID(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, orderIDKey{}, id)
}

type contextHandler struct{ slog.Handler }

func (h contextHandler) Handle(ctx context.Context, r slog.Record) error {
	r = r.Clone()
	if id, ok := ctx.Value(orderIDKey{}).(string); ok {
		r.AddAttrs(slog.String("order_id", id))
	}
	if span := trace.SpanContextFromContext(ctx); span.HasTraceID() {
		r.AddAttrs(slog.String("trace_id", span.TraceID().String()))
	}
	return h.Handler.Handle(ctx, r)
}

func (h contextHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return contextHandler{h.Handler.WithAttrs(attrs)}
}

func (h contextHandler) WithGroup(name string) slog.Handler {
	return contextHandler{h.Handler.WithGroup(name)}
}
