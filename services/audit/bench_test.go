package audit

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/testenv"
)

// BenchmarkWriter stores a busy second an iteration: each order is seen
// first on the topics and then in the lists, and once more by the sweeps.
func BenchmarkWriter(b *testing.B) {
	const orders = 2000
	db, err := database.Open(b.Context(), database.Config{URL: testenv.DatabaseURL(b)})
	require.NoError(b, err)
	defer db.Close()
	require.NoError(b, Migrate(b.Context(), db))
	s := &Service{cfg: testenv.Defaults[Config](b), store: store{db}}

	require.NoError(b, db.WithLock(b.Context(), serviceName, func(ctx context.Context, session *database.Session) error {
		w := &writer{Service: s, session: session, state: newCheckpoint(), pace: s.newPace()}
		for b.Loop() {
			var topics, lists batch
			for range orders {
				id := uuid.Must(uuid.NewV7()).String()
				seen := func(s stage, intent string) observation {
					return observation{orderID: id, created: millis.Now(), event: event{stage: s, at: millis.Now(), amount: 1999, currency: "USD", status: paid, intent: intent}}
				}
				topics.observations = append(topics.observations, seen(ordered, ""), seen(completed, ""))
				lists.observations = append(lists.observations, seen(accepted, ""), seen(charged, "pi_"+id[12:]))
			}
			for _, next := range []batch{topics, lists, lists} {
				require.NoError(b, w.commit(ctx, []batch{next}))
			}
		}
		require.EqualValues(b, b.N*orders, w.state.Stages[charged].Count)
		return nil
	}))
	b.ReportMetric(float64(b.Elapsed()/time.Microsecond)/float64(b.N*orders), "µs/order")
}

// BenchmarkRoutes asks an audit that has 1,000,000 orders. 100,000 of them have an open finding of a second charge,
// 100,000 a resolved one, and 100,000 an open dead letter.
func BenchmarkRoutes(b *testing.B) {
	const orders, perWrite = 1_000_000, 10_000
	db, err := database.Open(b.Context(), database.Config{URL: testenv.DatabaseURL(b)})
	require.NoError(b, err)
	defer db.Close()
	require.NoError(b, Migrate(b.Context(), db))
	s := &Service{cfg: testenv.Defaults[Config](b), deps: Deps{DB: db}, store: store{db}, log: testenv.Logger(b)}

	idOf := func(n int) string { return fmt.Sprintf("01a2d0c0-33d7-7cec-aeed-%012d", n) }
	plain, twice, j := seenAt(accepted, ordered, completed, charged), seenAt(accepted, ordered, completed, charged), &judge{now: 1000}
	twice.observe(observation{event: event{stage: charged, at: 1000, amount: 5, currency: "USD", intent: "second"}})
	j.evaluate(twice)
	for from := 0; from < orders; from += perWrite {
		var rows []row
		var ids []string
		var open, resolved []Finding
		for n := from; n < from+perWrite; n++ {
			r, f := row{&orderRecord{id: idOf(n)}, plain.encode(), schedule{closed: 1000}}, j.assess(twice)[0]
			switch f.OrderID, f.Amount = r.id, int64(n%7*1000); n % 10 {
			case 0:
				r.encoded, ids, open = twice.encode(), append(ids, r.id), append(open, f)
			case 1:
				f.Resolution = &Resolution{By: "ann", Reason: "refunded"}
				resolved = append(resolved, f)
			case 2:
				r.next = schedule{askLetters: inTurn}
			}
			rows = append(rows, r)
		}
		require.NoError(b, db.Write(b.Context(), func(tx *gorm.DB) error {
			return errors.Join(saveRows(tx, rows), saveFindings(tx, ids, open), saveResolved(tx, resolved))
		}))
	}
	for _, table := range []string{"audit_orders", "audit_findings", "audit_resolved"} {
		require.NoError(b, db.Exec(`ANALYZE `+table).Error)
	}

	server := httpserve.New(httpserve.Config{}, s.log, prometheus.NewRegistry())
	s.Mount(server)
	ask := func(b *testing.B, method, path, body string) {
		answer := httptest.NewRecorder()
		server.ServeHTTP(answer, httptest.NewRequest(method, "http://127.0.0.1/v1/audit"+path, strings.NewReader(body)))
		require.Equal(b, http.StatusOK, answer.Code, answer.Body)
	}
	middle := idOf(orders / 2)
	for name, path := range map[string]string{
		"first page": "/findings", "order": "/orders/" + middle, "finding": "/findings/duplicated.charged." + middle,
		"late page":         "/findings?state=all&after=1000.duplicated.charged." + middle,
		"late page of kind": "/findings?kind=duplicated&state=resolved&after=1000.duplicated.charged." + middle,
		"no match":          "/findings?kind=lost&state=all", "by order": "/findings?state=all&order_id=" + middle, "whole export": "/findings.csv",
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				ask(b, http.MethodGet, path, "")
			}
		})
	}
	n := 0
	b.Run("resolve and report", func(b *testing.B) {
		for ; b.Loop(); n += 10 {
			ask(b, http.MethodPost, "/findings/duplicated.charged."+idOf(n)+"/resolve", `{"by":"ann","reason":"refunded"}`)
			ask(b, http.MethodGet, "", "")
		}
	})
	b.Run("page of watched letters", func(b *testing.B) {
		for b.Loop() {
			page, err := s.store.watchedLetters(b.Context(), inTurn, middle)
			require.NoError(b, err)
			require.NotEmpty(b, page)
		}
	})
}
