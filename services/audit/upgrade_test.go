package audit

import (
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

func TestOrdersThatTheFirstReleaseLeftUnjudgedAreJudgedAgain(t *testing.T) {
	t.Parallel()
	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t)})
	require.NoError(t, err)
	defer db.Close()
	released := fstest.MapFS{}
	for _, name := range []string{"migrations/postgres/00001_audit.sql", "migrations/sqlite/00001_audit.sql"} {
		data, err := fs.ReadFile(migrations, name)
		require.NoError(t, err)
		released[name] = &fstest.MapFile{Data: data}
	}
	require.NoError(t, db.Migrate(t.Context(), serviceName, released))

	skipped, finished := seenAt(accepted), seenAt(accepted, ordered, completed, charged)
	skipped.id, skipped.waitingAt = "skipped", unjudged
	var rows []row
	for _, o := range []*orderRecord{skipped, finished} {
		c := coder{bytes: []byte{1}}
		o.layout(&c, 1)
		rows = append(rows, row{o, c.bytes, schedule{closed: 1000}})
	}
	require.NoError(t, saveRows(db.WithContext(t.Context()), rows))

	require.NoError(t, Migrate(t.Context(), db))
	due, err := store{db}.queued(t.Context(), judgeAt, 1, 10)
	require.NoError(t, err)
	require.Len(t, due, 1)
	assert.Equal(t, skipped, due[0].orderRecord)
	assert.Zero(t, due[0].next.closed, "it must not be pruned first")
}

func TestAReleasedCheckpointIsReadAndWrittenAsItWas(t *testing.T) {
	t.Parallel()
	const released = `{"saved_at":1767000009000,"sources":{` +
		`"order-api":{"through":1767000008000,"readable_since":1767000000000,"head_id":"b","swept_id":"a"},` +
		`"provider":{"through":1767000007000,"readable_since":0,"error":"away","head_time":1767000006000,"swept_time":1767000005000},` +
		`"topics":{"through":1767000008500,"readable_since":1767000000000,"next":{"1":{"0":7}},"passed":{"1":{"0":6}},"blind_before":{"3":1766000000000}}},` +
		`"stages":{"0":{"count":2,"undecodable":0,"sums":{"USD":3998},"delays":{"12":2}}},` +
		`"places":{"orders":1},"findings":{"lost":1},"doubts":3,"uncopied":4,"pruned_before":1765000000000}`
	c, err := decodeCheckpoint(released)
	require.NoError(t, err)
	assert.EqualValues(t, 1767000007000, c.watermark())
	written, err := c.encode()
	require.NoError(t, err)
	assert.Equal(t, released, written)
}
