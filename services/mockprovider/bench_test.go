package mockprovider

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
)

// BenchmarkPayment measures a create and a confirm, each with a key, without the network.
func BenchmarkPayment(b *testing.B) {
	b.Run("memory", func(b *testing.B) { benchmarkPayment(b, Config{}) })
	b.Run("journal", func(b *testing.B) { benchmarkPayment(b, Config{Data: b.TempDir()}) })
}

func benchmarkPayment(b *testing.B, cfg Config) {
	s, err := New(b.Context(), cfg, Deps{})
	require.NoError(b, err)
	defer s.Close()
	create, confirm := s.serveStripe(s.stripeRoutes()["POST /v1/payment_intents"], httpserve.Public), s.serveStripe(s.stripeRoutes()["POST /v1/payment_intents/{id}/confirm"], httpserve.Public)
	post := func(h http.Handler, id, key, body string) {
		r := &http.Request{
			URL:    &url.URL{Path: id},
			Header: http.Header{"Authorization": {"Bearer sk_test_any"}, "Idempotency-Key": {key}},
			Body:   io.NopCloser(strings.NewReader(body)),
		}
		r.SetPathValue("id", id)
		h.ServeHTTP(httptest.NewRecorder(), r)
	}
	before := liveHeap()
	for i := 0; b.Loop(); i++ {
		post(create, "", strconv.Itoa(i), "amount=1999&currency=usd&payment_method=pm_card_visa&payment_method_types[0]=card"+
			"&metadata[deployment]=payonce&metadata[order_id]=0198c0de-0000-7000-8000-000000000000")
		id := string(s.store.all()[i].appendID(nil, "pi_"))
		post(confirm, id, id, "off_session=true&payment_method=pm_card_visa")
	}
	b.ReportMetric((liveHeap()-before)/float64(b.N), "kept-B/op")
	require.Len(b, s.store.charged(), b.N)
}

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
