package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// TraceHeader carries a trace between processes, in HTTP and Kafka headers alike.
const TraceHeader = "traceparent"

const tracerName = "example.com/payonce"

// StartTracing sends this process's spans to the configured collector, and does
// nothing when there is none. shutdown sends the spans that are still queued.
// A collector that is away costs spans and never holds up a payment. The
// standard OTEL_* variables, such as OTEL_TRACES_SAMPLER, apply.
func StartTracing(ctx context.Context, cfg Config, service string) (shutdown func(context.Context) error, err error) {
	endpoint, err := cfg.tracesURL()
	if err != nil {
		return nil, err
	}
	if endpoint == "" {
		return func(context.Context) error { return nil }, nil
	}
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(endpoint))
	if err != nil {
		return nil, fmt.Errorf("start the trace exporter: %w", err)
	}
	provider := sdktrace.NewTracerProvider(
		sdktrace.WithBatcher(exporter),
		sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", service))),
	)
	otel.SetTracerProvider(provider)
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		slog.Warn("cannot export traces, check --otlp-endpoint", "error", err)
	}))
	return provider.Shutdown, nil
}

// StartSpan starts a child of the span in ctx. The caller ends it.
func StartSpan(ctx context.Context, name string, attrs ...attribute.KeyValue) (context.Context, trace.Span) {
	return otel.Tracer(tracerName).Start(ctx, name, trace.WithAttributes(attrs...))
}

// TraceParent returns the TraceHeader value that continues the trace in ctx, or
// "" when there is none.
func TraceParent(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[TraceHeader]
}

// WithTraceParent continues the trace that a TraceHeader value names. A value
// that is not valid W3C Trace Context is ignored, and so is never passed on.
func WithTraceParent(ctx context.Context, value string) context.Context {
	if value == "" {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{TraceHeader: strings.TrimSpace(value)})
}
