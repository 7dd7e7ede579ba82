package audit

import (
	"context"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

// BenchmarkBookkeeping stores a busy second an iteration: each order is seen
// first on the topics and then in the lists, and once more by the sweeps.
func BenchmarkBookkeeping(b *testing.B) {
	const orders = 2000
	db, err := database.Open(b.Context(), database.Config{URL: testenv.DatabaseURL(b)})
	require.NoError(b, err)
	defer db.Close()
	require.NoError(b, Migrate(b.Context(), db))
	s := &Service{cfg: testenv.Defaults[Config](b), store: store{db}}

	require.NoError(b, db.WithLock(b.Context(), serviceName, func(ctx context.Context, session *database.Session) error {
		k := &bookkeeper{Service: s, session: session, state: newCheckpoint()}
		for b.Loop() {
			var topics, lists batch
			for range orders {
				id := uuid.Must(uuid.NewV7()).String()
				seen := func(s stage, intent string) sighting {
					return sighting{orderID: id, created: now(), mark: mark{stage: s, at: now(), amount: 1999, currency: "USD", status: paid, intent: intent}}
				}
				topics.sightings = append(topics.sightings, seen(ordered, ""), seen(completed, ""))
				lists.sightings = append(lists.sightings, seen(accepted, ""), seen(charged, "pi_"+id[12:]))
			}
			for _, next := range []batch{topics, lists, lists} {
				require.NoError(b, k.commit(ctx, []batch{next}))
			}
		}
		require.EqualValues(b, b.N*orders, k.state.Stages[charged].Count)
		return nil
	}))
	b.ReportMetric(float64(b.Elapsed()/time.Microsecond)/float64(b.N*orders), "µs/order")
}
