package outbox

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafkaclient"
	"example.com/payonce/internal/testenv"
)

// asRelay takes over as a relay does, takes the given steps, and then dies: its
// connections close and nothing is tidied up.
func (w *world) asRelay(steps func(s *sender)) {
	w.t.Helper()
	require.NoError(w.t, w.db.WithLock(w.t.Context(), tableName, func(ctx context.Context, session *database.Session) error {
		s, err := w.newRelay(w.config()).takeOver(ctx, session)
		if err == nil {
			defer s.kafka.Close()
			steps(s)
		}
		return err
	}))
}

func (w *world) stamp(s *sender) batch {
	w.t.Helper()
	b, err := s.table.nextBatch(w.t.Context(), s.sent, s.limit)
	require.NoError(w.t, err)
	return b
}

// produceUncommitted leaves a batch in an open transaction of the relay's id.
func (w *world) produceUncommitted(b batch) {
	id := w.kafka.Name(tableName + "-relay")
	if w.kafka.BootID != "" {
		id += "-" + w.kafka.BootID
	}
	client := testenv.Client(w.t, w.kafka, kgo.TransactionalID(id))
	require.NoError(w.t, client.BeginTransaction())
	for _, r := range b.rows {
		require.NoError(w.t, client.ProduceSync(w.t.Context(), &kgo.Record{Topic: r.topic, Key: r.key, Value: r.value}).FirstErr())
	}
}

func TestACrashAtAnyStepSendsEachEventOnce(t *testing.T) {
	t.Parallel()
	for name, steps := range map[string]func(*world, *sender){
		"after the stamp": func(w *world, s *sender) { w.stamp(s) },
		"after producing": func(w *world, s *sender) { w.produceUncommitted(w.stamp(s)) },
		"after Kafka's commit": func(w *world, s *sender) {
			require.NoError(w.t, s.send(w.t.Context(), w.stamp(s)))
		},
		"after the delete": func(w *world, s *sender) {
			require.NoError(w.t, s.send(w.t.Context(), w.stamp(s)))
			require.NoError(w.t, s.table.delete(w.t.Context(), s.sent))
		},
		"after the delete and the next stamp": func(w *world, s *sender) {
			require.NoError(w.t, s.send(w.t.Context(), w.stamp(s)))
			w.stamp(s)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			for range 2 { // without a token in Kafka, then perhaps with one
				w.add(w.next(12)...)
				w.asRelay(func(s *sender) {
					s.limit = 7
					steps(w, s)
				})
			}
			w.start(w.Outbox, w.config())
			w.requireEachOnceInOrder()
		})
	}
}

// lossyLink loses, in turn, the answer to a commit and a commit itself.
type lossyLink struct {
	transactor
	commits *int
}

func (l lossyLink) Commit(ctx context.Context, records []*kgo.Record, offsets kafkaclient.Offsets) error {
	*l.commits++
	if *l.commits%3 == 2 {
		return io.ErrUnexpectedEOF
	}
	if err := l.transactor.Commit(ctx, records, offsets); err != nil || *l.commits%3 == 0 {
		return err
	}
	return io.ErrUnexpectedEOF
}

func TestACommitOfUnknownOutcomeIsLookedUp(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	r, commits := w.newRelay(w.config()), 0
	fence := r.fence
	r.fence = func(ctx context.Context) (transactor, error) {
		fenced, err := fence(ctx)
		return lossyLink{fenced, &commits}, err
	}
	stop := w.background(r.run)
	for range 3 {
		w.add(w.next(8)...)
		w.waitUntilSent()
	}
	stop()
	assert.GreaterOrEqual(t, commits, 4)
	w.requireEachOnceInOrder()
}

func TestARelayThatWakesAfterLosingTheLockDoesNoHarm(t *testing.T) {
	t.Parallel()
	if !testenv.RealDatabase() || !testenv.RealKafka() {
		t.Skip("only PostgreSQL takes a lock away, and only Kafka fences: set PAYONCE_TEST_DATABASE and PAYONCE_TEST_BROKERS")
	}
	w, ctx := newWorld(t), t.Context()
	w.add(w.next(10)...)

	_ = w.db.WithLock(ctx, tableName, func(_ context.Context, session *database.Session) error {
		zombie, err := w.newRelay(w.config()).takeOver(ctx, session)
		require.NoError(t, err)
		defer zombie.kafka.Close()
		stale := w.stamp(zombie)
		require.Error(t, zombie.table.exec(ctx, "lose the lock", "SELECT pg_terminate_backend(pg_backend_pid())"))

		w.start(w.otherProcess(), w.config())
		w.waitUntilSent()

		for range 2 { // a fenced producer must not get back in by trying again
			require.Error(t, zombie.send(ctx, stale))
		}
		// It can fence the rightful relay, but gets no batch for that.
		late, err := zombie.fence(ctx)
		require.NoError(t, err)
		defer late.Close()
		w.add(w.next(10)...)
		_, err = zombie.table.nextBatch(ctx, stale.token, maxBatchRows)
		require.Error(t, err)
		return nil
	})
	w.requireEachOnceInOrder()
}

func TestOnlyOurMetadataIsAToken(t *testing.T) {
	t.Parallel()
	want := token{stamp: newToken().stamp, first: 4, last: 9}
	got, ok := parseToken(want.metadata())
	assert.True(t, ok)
	assert.Equal(t, want, got)
	for _, foreign := range []string{"", "v1", "v1 A 1", "v1 A 1 2 3", "v2 A 1 2", "v1 A 1 99999999999999999999"} {
		_, ok := parseToken(foreign)
		assert.False(t, ok, foreign)
	}
}
