package testenv

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// RealDatabase reports whether tests run on PostgreSQL.
func RealDatabase() bool { return os.Getenv("PAYONCE_TEST_DATABASE") != "" }

// DatabaseURL names an empty PostgreSQL schema or SQLite file.
func DatabaseURL(t testing.TB) string {
	t.Helper()
	if !RealDatabase() {
		return filepath.Join(t.TempDir(), "payonce.db")
	}
	server := os.Getenv("PAYONCE_TEST_DATABASE")
	exec := func(statement string) {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		conn, err := pgx.Connect(ctx, server)
		require.NoError(t, err)
		_, err = conn.Exec(ctx, statement)
		require.NoError(t, conn.Close(ctx))
		require.NoError(t, err)
	}
	schema := uniqueName()
	exec("CREATE SCHEMA " + schema)
	t.Cleanup(func() { exec("DROP SCHEMA " + schema + " CASCADE") })

	address, err := url.Parse(server)
	require.NoError(t, err)
	query := address.Query()
	query.Set("search_path", schema)
	address.RawQuery = query.Encode()
	return address.String()
}
