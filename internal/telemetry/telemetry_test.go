package telemetry

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/tracing"
)

const (
	traceID = "0102030405060708090a0b0c0d0e0f10"
	parent  = "00-" + traceID + "-1112131415161718-01"
	hostile = "x\nlevel=ERROR msg=forged\r\x1b[2J\u009b31m\x7f\u202e\u2028\U000e0041é"
)

func TestUsersTextStaysOnOneInertLine(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"text", "json"} {
		var out bytes.Buffer
		log := NewLogger(Config{LogFormat: format}, &out).With(hostile, []byte(hostile))
		log.InfoContext(WithOrderID(t.Context(), hostile), hostile, "error", errors.New(hostile), "list", []string{hostile, "\xff"})
		for _, r := range strings.TrimSuffix(out.String(), "\n") {
			require.True(t, unicode.IsPrint(r), "%s log holds %U", format, r)
		}
		assert.Contains(t, out.String(), "é")
	}
}

func TestEntriesCarryIDsAndKeepTheirText(t *testing.T) {
	t.Parallel()
	var out bytes.Buffer
	log := NewLogger(Config{LogFormat: " JSON", LogLevel: "Warn"}, &out).With("service", "order")
	ctx := WithOrderID(tracing.WithTraceParent(t.Context(), parent), "o1")
	log.InfoContext(ctx, "below the level")
	log.WarnContext(ctx, hostile)

	var entry map[string]string
	require.NoError(t, json.Unmarshal(out.Bytes(), &entry))
	delete(entry, "time")
	assert.Equal(t, map[string]string{"level": "WARN", "msg": hostile, "service": "order", "order_id": "o1", "trace_id": traceID}, entry)
}

func TestOnlyAValidTraceParentIsPassedOn(t *testing.T) {
	t.Parallel()
	assert.Equal(t, parent, tracing.TraceParent(tracing.WithTraceParent(t.Context(), parent)))
	for _, bad := range []string{"", hostile, parent + "\r\nX: 1", parent[:40], "ff" + parent[2:], "00-" + strings.Repeat("0", 32) + parent[35:]} {
		assert.Empty(t, tracing.TraceParent(tracing.WithTraceParent(t.Context(), bad)), "%q", bad)
	}
}

func TestValidateNamesTheFlag(t *testing.T) {
	t.Parallel()
	require.NoError(t, Config{}.Validate())
	assert.ErrorContains(t, Config{LogLevel: "loud"}.Validate(), "--log-level")
	assert.ErrorContains(t, Config{LogFormat: "xml"}.Validate(), "--log-format")
	assert.ErrorContains(t, Config{OTLPEndpoint: "localhost:4318"}.Validate(), "--otlp-endpoint")
	err := Config{OTLPEndpoint: "http://me:hunter2@localhost"}.Validate()
	require.ErrorContains(t, err, "--otlp-endpoint")
	assert.NotContains(t, err.Error(), "hunter2")
}

// Not parallel: the tracer provider belongs to the process.
func TestSpansReachTheCollector(t *testing.T) {
	exported := make(chan []byte, 1)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/v1/traces", r.URL.Path)
		body, _ := io.ReadAll(r.Body)
		exported <- body
	}))
	defer collector.Close()

	shutdown, err := StartTracing(t.Context(), Config{OTLPEndpoint: collector.URL}, "payonce-test")
	require.NoError(t, err)
	ctx, span := tracing.StartSpan(tracing.WithTraceParent(t.Context(), parent), "charge card")
	assert.Contains(t, tracing.TraceParent(ctx), traceID)
	assert.NotEqual(t, parent, tracing.TraceParent(ctx))
	span.End()
	require.NoError(t, shutdown(t.Context()))

	require.Len(t, exported, 1)
	body := <-exported
	assert.Contains(t, string(body), "charge card")
	assert.Contains(t, string(body), "payonce-test")
	assert.Contains(t, hex.EncodeToString(body), traceID)
}
