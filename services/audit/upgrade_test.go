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
	skipped.id, skipped.place = "skipped", unjudged
	var rows []row
	for _, d := range []*dossier{skipped, finished} {
		c := coder{bytes: []byte{1}}
		d.layout(&c, 1)
		rows = append(rows, row{d, c.bytes, agenda{closed: 1000}})
	}
	require.NoError(t, saveRows(db.WithContext(t.Context()), rows))

	require.NoError(t, Migrate(t.Context(), db))
	due, err := store{db}.queued(t.Context(), judgeAt, 1, 10)
	require.NoError(t, err)
	require.Len(t, due, 1)
	assert.Equal(t, skipped, due[0].dossier)
	assert.Zero(t, due[0].next.closed, "it must not be pruned first")
}
