package telemetry

import (
	"context"
	"fmt"
	"log/slog"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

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
