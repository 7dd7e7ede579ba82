package rig

import (
	"database/sql"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"

	_ "github.com/jackc/pgx/v5/stdlib" // registers the pgx driver
	"github.com/libtnb/sqlite"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/testenv"
)

// SQL runs a statement on the pipeline's database, beside its services.
func (p *Pipeline) SQL(statement string) {
	p.t.Helper()
	driver, source := "pgx", p.Database
	if !testenv.RealDatabase() {
		driver, source = sqlite.DriverName, p.Database+"?_pragma=busy_timeout(60000)"
	}
	db, err := sql.Open(driver, source)
	require.NoError(p.t, err)
	defer db.Close()
	_, err = db.ExecContext(p.t.Context(), statement)
	require.NoError(p.t, err)
}

// Dump backs the database up while the services run. Call restore once they have all ended.
func (p *Pipeline) Dump() (restore func()) {
	p.t.Helper()
	file := filepath.Join(p.t.TempDir(), "dump")
	if !testenv.RealDatabase() {
		p.SQL(`VACUUM INTO '` + file + `'`)
		return func() {
			for _, suffix := range []string{"-wal", "-shm"} {
				require.NoError(p.t, os.RemoveAll(p.Database+suffix))
			}
			require.NoError(p.t, os.Rename(file, p.Database))
		}
	}

	// PostgreSQL's own tools do not take search_path in a URL.
	server, err := url.Parse(p.Database)
	require.NoError(p.t, err)
	query := server.Query()
	schema := query.Get("search_path")
	query.Del("search_path")
	server.RawQuery = query.Encode()
	run := func(program string, args ...string) {
		out, err := exec.CommandContext(p.t.Context(), program, append(args, "--dbname", server.String())...).CombinedOutput()
		require.NoError(p.t, err, "%s: %s", program, out)
	}
	run("pg_dump", "--schema", schema, "--format", "custom", "--file", file)
	return func() { run("pg_restore", "--clean", "--single-transaction", file) }
}

// Restart stops the three services, calls meanwhile, and starts them again.
func (p *Pipeline) Restart(meanwhile func()) {
	p.t.Helper()
	for _, process := range []*Process{p.Order, p.Payment, p.Retry} {
		process.Stop()
	}
	meanwhile()
	p.Order, p.Payment, p.Retry = p.Order.Again(), p.Payment.Again(), p.Retry.Again()
	p.AwaitReady()
}

// Rewind takes the group of a topic back to its first record. Its members must have been stopped.
func (p *Pipeline) Rewind(topic string) {
	p.t.Helper()
	starts, err := p.admin.ListStartOffsets(p.t.Context(), p.Kafka.Name(topic))
	require.NoError(p.t, err)
	testenv.Eventually(p.t, "the group of "+topic+" to be empty, and go back", func() bool {
		return p.admin.CommitAllOffsets(p.t.Context(), p.Group(topic), starts.Offsets()) == nil
	})
}
