// Package telemetry sets up logs and traces.
//
// Every log entry is one line, whatever text it carries, with nothing in it
// that a terminal would act on. Tracing is off unless an endpoint is given; a
// caller's trace is carried along either way.
package telemetry

import (
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
)

// Config chooses what is logged and where traces go.
type Config struct {
	LogLevel     string `name:"log-level" default:"info" help:"Least severe level to log: debug, info, warn or error."`
	LogFormat    string `name:"log-format" default:"text" help:"Log format: text or json."`
	OTLPEndpoint string `name:"otlp-endpoint" placeholder:"URL" help:"OTLP/HTTP collector to send traces to, such as http://127.0.0.1:4318. Tracing is off without it."`
}

// Validate reports the first setting that cannot work.
func (c Config) Validate() error {
	if _, ok := levels[fold(c.LogLevel)]; !ok {
		return fmt.Errorf("--log-level %q is unknown: use debug, info, warn or error", c.LogLevel)
	}
	if format := fold(c.LogFormat); format != "" && format != "text" && format != "json" {
		return fmt.Errorf("--log-format %q is unknown: use text or json", c.LogFormat)
	}
	_, err := c.tracesURL()
	return err
}

var levels = map[string]slog.Level{
	"":        slog.LevelInfo,
	"debug":   slog.LevelDebug,
	"info":    slog.LevelInfo,
	"warn":    slog.LevelWarn,
	"warning": slog.LevelWarn,
	"error":   slog.LevelError,
}

func fold(s string) string { return strings.ToLower(strings.TrimSpace(s)) }

// tracesURL is where spans are posted, or "" when tracing is off. Its errors
// leave the setting out, since it may hold a password.
func (c Config) tracesURL() (string, error) {
	endpoint := strings.TrimSpace(c.OTLPEndpoint)
	if endpoint == "" {
		return "", nil
	}
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return "", errors.New("--otlp-endpoint must be an http or https URL, such as http://127.0.0.1:4318")
	}
	if u.User != nil {
		return "", errors.New("--otlp-endpoint must not hold credentials: put them in OTEL_EXPORTER_OTLP_HEADERS")
	}
	if u.Path == "" || u.Path == "/" {
		u.Path = "/v1/traces"
	}
	return u.String(), nil
}
