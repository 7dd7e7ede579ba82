// Package tracing starts spans and carries a trace between processes. It uses only
// OpenTelemetry's API, so it does nothing until a program sets a tracer provider.
package tracing

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// Header carries a trace between processes, in HTTP and Kafka headers alike.
const Header = "traceparent"

const tracerName = "example.com/payonce"

// StartSpan starts a child of the span in ctx. The caller ends it.
func StartSpan(ctx context.Context, name string, attrs ...attribute.KeyValue) (context.Context, trace.Span) {
	return otel.Tracer(tracerName).Start(ctx, name, trace.WithAttributes(attrs...))
}

// TraceParent returns the Header value that continues the trace in ctx, or
// "" when there is none.
func TraceParent(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[Header]
}

// WithTraceParent continues the trace that a Header value names. A value
// that is not valid W3C Trace Context is ignored, and so is never passed on.
func WithTraceParent(ctx context.Context, value string) context.Context {
	if value == "" {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{Header: strings.TrimSpace(value)})
}
