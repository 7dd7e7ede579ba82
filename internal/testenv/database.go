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

// NeedPostgres skips a test that is about PostgreSQL when tests run on SQLite.
func NeedPostgres(t testing.TB) {
	t.Helper()
	if !RealDatabase() {
		skipUnlessRequired(t, "this is about a database server: set PAYONCE_TEST_DATABASE")
	}
}

func skipUnlessRequired(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("PAYONCE_TEST_REQUIRE_REAL") != "" {
		t.Fatal(why)
	}
	t.Skip(why)
}

// DatabaseURL names an empty PostgreSQL schema or SQLite file.
func DatabaseURL(t testing.TB) string {
	t.Helper()
	if !RealDatabase() {
		return filepath.Join(t.TempDir(), "payonce.db")
	}
	server := os.Getenv("PAYONCE_TEST_DATABASE")
	schema := uniqueName()
	execute(t, server, "CREATE SCHEMA "+schema)
	t.Cleanup(func() { execute(t, server, "DROP SCHEMA "+schema+" CASCADE") })

	address, err := url.Parse(server)
	require.NoError(t, err)
	query := address.Query()
	query.Set("search_path", schema)
	address.RawQuery = query.Encode()
	return address.String()
}

// NewDatabase names a whole PostgreSQL database of the test's own, for what a schema
// cannot hold. Options are those of CREATE DATABASE, and settings become its defaults.
func NewDatabase(t testing.TB, options string, settings ...string) string {
	t.Helper()
	NeedPostgres(t)
	server, name := os.Getenv("PAYONCE_TEST_DATABASE"), uniqueName()
	execute(t, server, "CREATE DATABASE "+name+" TEMPLATE template0 "+options)
	t.Cleanup(func() { execute(t, server, "DROP DATABASE "+name+" WITH (FORCE)") })
	for _, setting := range settings {
		execute(t, server, "ALTER DATABASE "+name+" SET "+setting)
	}
	address, err := url.Parse(server)
	require.NoError(t, err)
	address.Path = "/" + name
	return address.String()
}

func execute(t testing.TB, address, statement string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, address)
	require.NoError(t, err)
	_, err = conn.Exec(ctx, statement)
	require.NoError(t, conn.Close(ctx))
	require.NoError(t, err)
}
