package audit

import (
	"context"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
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
