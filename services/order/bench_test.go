package order

import (
	"crypto/rand"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
)

var storedOrders = flag.Int("stored-orders", 100_000, "settled orders that BenchmarkReads stores first")

func (in *instance) mustAnswer(b *testing.B, r *http.Request, code int) {
	w := httptest.NewRecorder()
	if in.srv.ServeHTTP(w, r); w.Code != code {
		b.Errorf("got %d: %s", w.Code, w.Body)
	}
}

func BenchmarkCreate(b *testing.B) {
	in := newParts(b).instance()
	b.SetParallelism(256)
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			in.mustAnswer(b, orderRequest(rand.Text(), sample), http.StatusAccepted)
		}
	})
}

func BenchmarkReads(b *testing.B) {
	p := newParts(b)
	in := p.instance()
	const chunk = 20_000
	for from := 0; from < *storedOrders; from += chunk {
		p.exec(fmt.Sprintf(`
			WITH RECURSIVE n(i) AS (SELECT %d UNION ALL SELECT i + 1 FROM n WHERE i + 1 < %d)
			INSERT INTO orders (id, idempotency_key, customer_id, amount, currency, payment_method, status, created_at, completed_at)
			SELECT '01000000-0000-7000-8000-' || (100000000000 + i), 'key' || i, 'old', 1999, 'USD', 'pm_card_visa', 'paid',
				CURRENT_TIMESTAMP, CURRENT_TIMESTAMP FROM n`, from, from+chunk))
	}
	for i := range 10 {
		in.place(fmt.Sprint(i), sample)
	}
	for _, query := range []string{"status=pending", "status=failed", "customer_id=c1", "customer_id=old&status=pending", "status=paid&limit=1000"} {
		b.Run(query, func(b *testing.B) {
			for b.Loop() {
				in.mustAnswer(b, request(http.MethodGet, "/v1/orders?"+query, ""), http.StatusOK)
			}
		})
	}
	b.Run("counts", func(b *testing.B) {
		for b.Loop() {
			_, err := in.Counts(b.Context())
			require.NoError(b, err)
		}
	})
}
