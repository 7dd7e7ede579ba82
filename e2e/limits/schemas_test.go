package limits

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/schemas"
)

// BenchmarkLargeSchemas has 24 writers use a schema of 1 MiB each, in the shapes that take the
// most memory. Then come schemas that are too large and too deep.
func BenchmarkLargeSchemas(b *testing.B) {
	const firstID, writers = 1000, 24
	filled := func(item string) string { return strings.Repeat(item+",", (1<<20-2000)/(len(item)+1)) + item }
	shapes := []string{
		`"long","default":[` + filled(`{"":0}`) + `]`,
		`["null",` + filled(`{"type":"map","values":"int"}`) + `]`,
		`{"type":"array","items":{"type":"record","name":"R","fields":[` + filled(`{"type":"int"}`) + `]}}`,
	}
	tooMuch := []string{
		`"long","doc":"` + strings.Repeat("d", 50<<20) + `"`,
		strings.Repeat(`{"type":"array","items":`, 30_000) + `"long"` + strings.Repeat("}", 30_000),
	}
	p := rig.Prepare(b)
	upstream, err := url.Parse(p.Registry)
	require.NoError(b, err)
	routes := http.NewServeMux()
	routes.Handle("/", httputil.NewSingleHostReverseProxy(upstream))
	for i, shape := range append(slices.Repeat(shapes, writers/len(shapes)), tooMuch...) {
		text := strings.Replace(schemas.Text[schemas.OrderCreated](), `"fields": [`, `"fields": [{"name":"x","type":`+shape+`},`, 1)
		answer, err := json.Marshal(map[string]string{"schema": text})
		require.NoError(b, err)
		routes.HandleFunc(fmt.Sprint("/schemas/ids/", firstID+i), func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(answer) // the service hangs up on the largest
		})
	}
	registry := httptest.NewServer(routes)
	b.Cleanup(registry.Close)
	p.Payment = p.Exec("payment", "--registry", registry.URL).Cap().AwaitReady()
	write := func(firstID, n int) (orders []*rig.Order) {
		for range n {
			orders = append(orders, rig.Foreign(check.Healthy))
		}
		records := p.Records(0, orders...)
		for i, o := range orders {
			records[i].Value = rig.Avro(firstID+i, slices.Insert(o.Fields(), 0, any(int64(0)))...)
		}
		p.Produce(records...)
		return orders
	}

	p.AwaitResults(write(firstID, writers)...)
	began := time.Now()
	for _, o := range write(firstID+writers, len(tooMuch)) {
		require.Equal(b, "undecodable", p.AwaitRecord(o, rig.DLQ).Headers["payonce-cause"])
	}
	b.ReportMetric(float64(time.Since(began).Milliseconds()), "refusal-ms")
	rig.ReportMemory(b, p.Payment)
}

// BenchmarkWithheldSchemas puts an order behind 50,000 records, each under another id that the registry denies us.
func BenchmarkWithheldSchemas(b *testing.B) {
	const firstID, withheld = 900_000, 50_000
	p := rig.Prepare(b, "PAYONCE_RETRY_DELAYS=1h,1h")
	var requests atomic.Int64
	p.GuardRegistry(func(r *http.Request) bool {
		requests.Add(1)
		return strings.HasPrefix(r.URL.Path, "/schemas/ids/9")
	})
	p.Payment = p.Exec("payment").Cap().AwaitReady()
	junk, behind := rig.Foreign(check.Healthy), rig.Foreign(check.Healthy)
	records := p.Records(0, append(slices.Repeat([]*rig.Order{junk}, withheld), behind)...)
	for i, record := range records[:withheld] {
		record.Key, record.Value = fmt.Append(nil, i), rig.Avro(firstID+i, junk.Fields()...)
	}

	began := time.Now()
	p.Produce(records...)
	p.AwaitResults(behind)
	b.ReportMetric(float64(time.Since(began).Milliseconds()), "behind-ms")
	b.ReportMetric(float64(requests.Load()), "registry-requests")
	require.Less(b, requests.Load(), int64(withheld/5))
	rig.ReportMemory(b, p.Payment)
}
