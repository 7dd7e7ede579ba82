package database_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

func TestAwaitWritersOutlastsAnOpenWrite(t *testing.T) {
	t.Parallel()
	if !testenv.RealDatabase() {
		t.Skip("SQLite has one writer at a time")
	}
	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t)})
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.Exec(`CREATE TABLE notes (n int)`).Error)
	tx := db.Begin()
	require.NoError(t, tx.Exec(`INSERT INTO notes VALUES (1)`).Error)

	impatient, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	require.Error(t, db.AwaitWriters(impatient, "notes"))
	require.NoError(t, tx.Commit().Error)
	require.NoError(t, db.AwaitWriters(t.Context(), "notes"))
}
