package testenv

import (
	"bytes"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
)

// PgBouncer is a connection pooler of one test's own.
type PgBouncer struct {
	URL string // of the database, through the pooler
	t   testing.TB
}

// StartPgBouncer starts one in front of a database from [NewDatabase]. Settings are
// lines of pgbouncer.ini, such as "pool_mode = transaction".
func StartPgBouncer(t testing.TB, database string, settings ...string) *PgBouncer {
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/pgbouncer")
	}
	if err != nil {
		skipUnlessRequired(t, "this is about PgBouncer: install it")
	}
	server, err := pgconn.ParseConfig(database)
	require.NoError(t, err)
	target := fmt.Sprintf("host=%s port=%d user=%s", server.Host, server.Port, server.User)
	if server.Password != "" {
		target += " password='" + strings.ReplaceAll(server.Password, "'", "''") + "'"
	}
	if os.Geteuid() == 0 {
		settings = append(settings, "user = nobody") // it refuses to run as root
	}

	for range 5 { // somebody may take the port before PgBouncer does
		free, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		require.NoError(t, free.Close())
		config := fmt.Sprintf("[databases]\n* = %s\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = %d\n"+
			"unix_socket_dir =\nauth_type = any\nadmin_users = %s\n%s\n",
			target, free.Addr().(*net.TCPAddr).Port, server.User, strings.Join(settings, "\n"))
		if runPgBouncer(t, program, config) {
			address := url.URL{Scheme: "postgres", User: url.User(server.User), Host: free.Addr().String(), Path: server.Database, RawQuery: "sslmode=disable"}
			return &PgBouncer{URL: address.String(), t: t}
		}
	}
	t.Fatal("PgBouncer found no free port")
	return nil
}

// runPgBouncer reports false if the port was taken.
func runPgBouncer(t testing.TB, program, config string) (listening bool) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), []byte(config), 0o600))
	log, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	defer log.Close()
	cmd := exec.Command(program, filepath.Join(dir, "pgbouncer.ini"))
	cmd.Stderr = log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})

	var output []byte
	Eventually(t, "PgBouncer to start", func() bool {
		output, err = os.ReadFile(log.Name())
		require.NoError(t, err)
		listening = bytes.Contains(output, []byte("process up"))
		return listening || bytes.Contains(output, []byte("FATAL"))
	})
	require.True(t, listening || bytes.Contains(output, []byte("already in use")), "%s", output)
	return listening
}

// SetPoolMode changes the mode under the clients that are connected.
func (b *PgBouncer) SetPoolMode(mode string) {
	b.t.Helper()
	execute(b.t, b.URL+"&dbname=pgbouncer", "SET pool_mode = '"+mode+"'")
}
