package logship

import (
	"log/slog"
	"os"

	"example.com/payonce/internal/telemetry"
)

// Tee returns a logger that writes to the local log as before, and ships the
// same entries as JSON that names the program and its host.
func (s *Shipper) Tee(cfg telemetry.Config, program string) *slog.Logger {
	host, _ := os.Hostname() // an empty name is no reason to go without logs
	shipped := telemetry.NewJSONHandler(cfg, s, logstashNames).WithAttrs([]slog.Attr{
		slog.String("program", program), slog.String("hostname", host), slog.Int("pid", os.Getpid()),
	})
	return slog.New(slog.NewMultiHandler(s.local.Handler(), shipped))
}

// logstashNames spares Logstash a filter: it takes an event's time and text from these fields.
func logstashNames(groups []string, a slog.Attr) slog.Attr {
	switch {
	case len(groups) > 0:
	case a.Key == slog.TimeKey && a.Value.Kind() == slog.KindTime:
		return slog.Time("@timestamp", a.Value.Time().UTC())
	case a.Key == slog.MessageKey:
		a.Key = "message"
	}
	return a
}
