package outbox

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/testenv"
)

// forgetToken deletes the relay's group, which is also what expiry comes to.
func (w *world) forgetToken() {
	w.t.Helper()
	admin, group := kadm.NewClient(testenv.Client(w.t, w.kafka)), w.kafka.Name(tableName+"-relay")
	testenv.Eventually(w.t, "the relay's group to be deleted", func() bool {
		deleted, err := admin.DeleteGroup(w.t.Context(), group)
		return err == nil && deleted.Err == nil
	})
}

// stampUntimed stamps a batch as the first release did, with no time in the stamp.
func (w *world) stampUntimed(s *sender) batch {
	b := w.stamp(s)
	untimed := rand.Text()
	require.NoError(w.t, w.db.Exec(`UPDATE `+tableName+` SET token = ? WHERE token = ?`, untimed, b.token.stamp).Error)
	b.token.stamp = untimed
	return b
}

var stampers = map[string]func(*world, *sender) batch{"timed": (*world).stamp, "untimed": (*world).stampUntimed}

func TestAForgottenTokenRepeatsAndLosesNothing(t *testing.T) {
	t.Parallel()
	for name, stamp := range stampers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			for _, lastStep := range []func(*sender, batch){
				func(s *sender, b batch) { require.NoError(t, s.send(t.Context(), b)) },
				func(*sender, batch) {},
				func(_ *sender, b batch) { w.produceUncommitted(b) },
			} {
				w.add(w.next(12)...)
				w.asRelay(func(s *sender) {
					s.limit = 3
					require.NoError(t, s.send(t.Context(), w.stamp(s)))
					s.limit = 7
					lastStep(s, stamp(w, s))
				})
				w.forgetToken()
			}
			w.start(w.Outbox, w.config())
			w.requireEachOnceInOrder()
		})
	}
}

// A dead letter can be replayed with the very bytes of an earlier replay.
func TestAnEqualEarlierRecordDoesNotPassForAForgottenBatch(t *testing.T) {
	t.Parallel()
	for name, stamp := range stampers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			event := Event{Topic: w.topic, Key: []byte("k"), Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "h"}}}
			w.add(event)
			w.asRelay(func(s *sender) {
				require.NoError(t, s.send(t.Context(), w.stamp(s)))
				time.Sleep(2 * time.Millisecond) // Kafka's timestamps are whole milliseconds
				w.add(event)
				stamp(w, s)
			})
			w.forgetToken()
			w.start(w.Outbox, w.config())
			require.Len(t, w.published(), 2)
		})
	}
}

func TestAnEqualRecordFromAClockThatRunsAheadDoesNotPassForAForgottenBatch(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.add(w.next(1)...)
	w.asRelay(func(s *sender) { require.NoError(t, s.send(t.Context(), w.stamp(s))) })
	event := w.next(1)[0]
	testenv.Produce(t, w.kafka, &kgo.Record{Topic: w.topic, Key: event.Key, Value: event.Value, Timestamp: time.Now().Add(10 * time.Minute)})
	w.add(event)
	w.asRelay(func(s *sender) { w.stamp(s) })
	w.forgetToken()
	w.start(w.Outbox, w.config())
	require.Len(t, w.published(), 3)
}

func TestAForgottenBatchIsKnownByWhatRetentionLeftOfIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.add(w.next(20)...)
	w.asRelay(func(s *sender) { require.NoError(t, s.send(t.Context(), w.stamp(s))) })
	w.forgetToken()
	require.Len(t, testenv.ReadAll(t, w.kafka, w.topic), 20)

	admin := kadm.NewClient(testenv.Client(t, w.kafka))
	ends, err := admin.ListEndOffsets(t.Context(), w.topic)
	require.NoError(t, err)
	delete(ends[w.topic], 1)
	deleted, err := admin.DeleteRecords(t.Context(), ends.Offsets())
	require.NoError(t, err)
	require.NoError(t, deleted.Error())

	w.start(w.Outbox, w.config())
	w.waitUntilSent()
	after, err := admin.ListEndOffsets(t.Context(), w.topic)
	require.NoError(t, err)
	require.Equal(t, ends[w.topic][0].Offset, after[w.topic][0].Offset, "nothing is sent again")
}
