package testenv

import (
	"database/sql"
	"errors"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/libtnb/sqlite"
	"github.com/stretchr/testify/require"
	modernc "modernc.org/sqlite"
)

// Dump backs a database up. Both that and the restore work beside running services.
func Dump(t testing.TB, database string) (restore func()) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "dump")
	if strings.HasPrefix(database, "postgres") {
		return dumpPostgres(t, database, file)
	}
	db, err := sql.Open(sqlite.DriverName, database+"?_pragma=busy_timeout(60000)")
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	_, err = db.ExecContext(t.Context(), `VACUUM INTO ?`, file)
	require.NoError(t, err)
	return func() {
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()
		// This is what sqlite3's .restore does.
		require.NoError(t, conn.Raw(func(driver any) error {
			backup, err := driver.(restorer).NewRestore(file)
			if err != nil {
				return err
			}
			_, err = backup.Step(-1)
			return errors.Join(err, backup.Finish())
		}))
	}
}

type restorer interface {
	NewRestore(file string) (*modernc.Backup, error)
}

func dumpPostgres(t testing.TB, database, file string) (restore func()) {
	server, err := url.Parse(database)
	require.NoError(t, err)
	args := []string{"--format", "custom", "--file", file}
	// PostgreSQL's own tools do not take search_path in a URL.
	if query := server.Query(); query.Has("search_path") {
		args = append(args, "--schema", query.Get("search_path"))
		query.Del("search_path")
		server.RawQuery = query.Encode()
	}
	run := func(program string, args ...string) {
		Eventually(t, program+" to get its locks", func() bool {
			out, err := exec.CommandContext(t.Context(), program, append(args, "--dbname", server.String())...).CombinedOutput()
			if strings.Contains(string(out), "deadlock detected") {
				return false
			}
			require.NoError(t, err, "%s: %s", program, out)
			return true
		})
	}
	run("pg_dump", args...)
	return func() { run("pg_restore", "--clean", "--single-transaction", file) }
}
