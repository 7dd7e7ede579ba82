package deadletter

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestOnlyTheFirstReleasesLatestReplayLiftsAHold(t *testing.T) {
	t.Parallel()
	r := newStoreRig(t)
	in := r.instance()
	about := order("o1")
	about.Pending = true
	record := r.dead("timeout", about)
	lifts := func(replay *kgo.Record) bool {
		require.NoError(t, r.db.Exec("UPDATE holds SET held = true").Error)
		released, err := ReleaseOldReplay(t.Context(), r.db, r.work, replay)
		require.NoError(t, err)
		require.Equal(t, released, len(r.held()) == 0)
		return released
	}
	replayAsFirstRelease := func() {
		require.NoError(t, r.db.Exec("UPDATE dead_letters SET state = 'replayed' WHERE state = 'open'").Error)
	}

	in.plant(record)
	first := again(record, 1, "payonce-replays", "1")
	require.False(t, lifts(first), "nobody has replayed the letter")
	replayAsFirstRelease()
	require.False(t, lifts(record), "the order itself, after a rewind")
	about.Pending = false
	require.False(t, lifts(again(r.dead("conflict", about), 1, "payonce-replays", "1")), "a refused record with the order's id")
	require.True(t, lifts(first))

	in.plant(first)
	require.False(t, lifts(first), "a replay that has come back, after a rewind")
	post[letter](in, http.StatusOK, "/2/replay", "")
	replayed, err := findLetter(r.db.DB, 2)
	require.NoError(t, err)
	second := again(record, 2, "payonce-replays", "2", replayOfHeader, replayed.Fingerprint)
	require.False(t, lifts(first), "an earlier replay, after a rewind")
	require.False(t, lifts(second), "today's replay, which has been held again")

	in.plant(second)
	replayAsFirstRelease()
	require.True(t, lifts(again(record, 3, "payonce-replays", "3", replayOfHeader, replayed.Fingerprint)), "that release keeps the last replay's header")
}
