package order

import (
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
)

var storedOrders = flag.Int("stored-orders", 100_000, "settled orders that BenchmarkReads stores first")

func (in *instance) mustAnswer(b *testing.B, r *http.Request, code int) {
	w := httptest.NewRecorder()
	if in.srv.ServeHTTP(w, r); w.Code != code {
		b.Errorf("got %d: %s", w.Code, w.Body)
	}
}

// benchOrders are the cheapest order to store, and the one that is in most indexes.
var benchOrders = map[string]func() string{
	"plain": func() string { return sample },
	"named": func() string {
		return with(`"c1"`, fmt.Sprintf(`"C-%s","reference":"INV-%s","provider_customer":"cus_%s"`, rand.Text()[:3], rand.Text(), rand.Text()[:3]))
	},
}

func BenchmarkCreate(b *testing.B) {
	for name, body := range benchOrders {
		b.Run(name, func(b *testing.B) {
			in := newParts(b).instance()
			b.SetParallelism(256)
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					in.mustAnswer(b, orderRequest(rand.Text(), body()), http.StatusAccepted)
				}
			})
		})
	}
}

// BenchmarkWrites times the two transactions of an order, without HTTP or the pause between batches.
func BenchmarkWrites(b *testing.B) {
	const batch = 100
	for name, body := range benchOrders {
		b.Run(name, func(b *testing.B) {
			in := newParts(b).instance()
			var accepting, completing time.Duration
			timed := func(total *time.Duration, write func(*gorm.DB) error) {
				began := time.Now()
				require.NoError(b, in.deps.DB.Write(b.Context(), write))
				*total += time.Since(began)
			}
			for b.Loop() {
				submissions, outcomes := make([]submission, batch), make([]outcome, batch)
				for i := range submissions {
					submissions[i].key = rand.Text()
					require.NoError(b, json.Unmarshal([]byte(body()), &submissions[i].content))
				}
				timed(&accepting, func(tx *gorm.DB) error {
					receipts, err := in.intake.write(tx, submissions)
					for i, r := range receipts {
						outcomes[i] = outcome{orderID: r.order.ID, status: paid, providerRef: "pi_" + rand.Text()}
					}
					return err
				})
				timed(&completing, func(tx *gorm.DB) error {
					_, err := complete(tx, outcomes)
					return err
				})
			}
			b.ReportMetric(float64(accepting.Microseconds())/float64(batch*b.N), "µs/accepted")
			b.ReportMetric(float64(completing.Microseconds())/float64(batch*b.N), "µs/completed")
		})
	}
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
