package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/preflight"
	"example.com/payonce/internal/testenv"
)

// query runs statements on PostgreSQL, and returns the first value that the last one gives, if any.
func query(t *testing.T, database string, statements ...string) (value string) {
	t.Helper()
	ctx := context.WithoutCancel(t.Context()) // it also cleans up
	conn, err := pgconn.Connect(ctx, database)
	require.NoError(t, err)
	defer conn.Close(ctx)
	for _, statement := range statements {
		results, err := conn.Exec(ctx, statement).ReadAll()
		require.NoError(t, err, statement)
		if value = ""; len(results[0].Rows) > 0 {
			value = string(results[0].Rows[0][0])
		}
	}
	return value
}

func TestDoctorMakesNoSQLiteFileAndNamesOneThatIsNoDatabase(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	doctor(t, nil, "--database="+filepath.Join(dir, "new", "payonce.db")).finds("database", preflight.Failed, "does not exist", "payonce setup")
	require.NoDirExists(t, filepath.Join(dir, "new"))

	file := filepath.Join(dir, "notes.db")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	doctor(t, nil, "--database="+file).finds("tables", preflight.Failed, "payonce setup")
	require.NoError(t, os.WriteFile(file, []byte(strings.Repeat("no database\n", 100)), 0o600))
	doctor(t, nil, "--database="+file).finds("database", preflight.Failed, "names a SQLite database")
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, files, 1)
}

func TestDoctorOnAPostgreSQLThatCanLoseCommits(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	port, parts := startOwnPart(t, "postgres")
	server := fmt.Sprintf("postgres://payonce@127.0.0.1:%d/payonce?sslmode=disable", port)
	set := func(name, value string) {
		query(t, server, fmt.Sprintf("ALTER SYSTEM SET %s = '%s'", name, value), "SELECT pg_reload_conf()")
		testenv.Eventually(t, name+" to change", func() bool { return query(t, server, "SHOW "+name) == value })
	}
	d := doctor(t, nil, "--database="+server)
	d.finds("fsync", preflight.OK)
	d.finds("full-page-writes", preflight.OK)
	d.finds("standbys", preflight.Warned, "has no standby")

	set("fsync", "off")
	set("full_page_writes", "off")
	set("synchronous_commit", "off")
	d = doctor(t, nil, "--database="+server)
	d.finds("fsync", preflight.Failed, "set fsync = on")
	d.finds("full-page-writes", preflight.Warned, "turn it on")
	d.finds("synchronous-commit", preflight.OK, "is on") // our connections override the server's default
	p := rig.Prepare(t, "PAYONCE_DATABASE="+server)
	service := p.Exec("order").AwaitReady()
	require.Contains(t, awaitCheck(t, service, "fsync"), "WARN")
	service.Stop()

	unsafe := "--database=" + server + "&synchronous_commit=off"
	doctor(t, nil, unsafe).finds("synchronous-commit", preflight.Failed, "out of --database")
	requireRefusal(t, p.Exec("order", unsafe), "synchronous_commit=off")

	set("synchronous_standby_names", "*")
	doctor(t, nil, "--database="+server).finds("standbys", preflight.Failed, "commits wait")
	parts("standby")
	testenv.Eventually(t, "the standby", func() bool {
		return query(t, server, "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'") == "1"
	})
	// Such a user sees that there are standbys, but nothing about them.
	query(t, server, "CREATE ROLE service LOGIN")
	asService := "--database=" + strings.Replace(server, "payonce@", "service@", 1)
	doctor(t, nil, asService).finds("standbys", preflight.OK)
	doctor(t, nil, asService+"&synchronous_commit=local").finds("standbys", preflight.Warned, "take synchronous_commit=local out")
	for _, names := range []string{"another", "ANY 2 (*)"} {
		set("synchronous_standby_names", names)
		doctor(t, nil, asService).finds("standbys", preflight.Failed, "commits wait")
	}
	set("synchronous_standby_names", `FIRST 1 (another, "WalReceiver")`)
	doctor(t, nil, asService).finds("standbys", preflight.OK)
	set("synchronous_standby_names", "")
	doctor(t, nil, asService).finds("standbys", preflight.Warned, "asynchronous", "payonce recover")
}

func TestDoctorOnADatabaseThatWasMadeWrongly(t *testing.T) {
	t.Parallel()
	latin := testenv.NewDatabase(t, "ENCODING 'LATIN1' LOCALE 'C'")
	doctor(t, nil, "--database="+latin).finds("encoding", preflight.Failed, "LATIN1")

	// Functions that come before pg_catalog on the search path stand in for an old server with a wrong clock.
	query(t, latin, "CREATE SCHEMA old",
		`CREATE FUNCTION old.clock_timestamp() RETURNS timestamptz RETURN pg_catalog.clock_timestamp() + interval '5 minutes'`,
		`CREATE FUNCTION old.current_setting(name text) RETURNS text
			RETURN CASE name WHEN 'server_version_num' THEN '130020' ELSE pg_catalog.current_setting(name) END`)
	d := doctor(t, nil, "--database="+latin+"&search_path=old,pg_catalog")
	d.finds("postgres-version", preflight.Failed, "is version 13")
	d.finds("database-clock", preflight.Failed, "ahead of", "NTP")

	d = doctor(t, nil, "--database="+testenv.StartPgBouncer(t, latin, "pool_mode = transaction").URL)
	d.finds("pooling", preflight.Failed, "pool_mode = session")
	d.finds("tables", preflight.Skipped, "pooling")
	d.finds("fsync", preflight.OK)
}

func TestDoctorOnTablesThatAreClosedOrUnlogged(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	p := rig.Parts(t)
	role, schema := "test"+strings.ToLower(rand.Text()[:10]), query(t, p.Database, "SELECT current_schema()")
	query(t, p.Database, "CREATE ROLE "+role+" LOGIN PASSWORD 'secret' CONNECTION LIMIT 8", "GRANT USAGE ON SCHEMA "+schema+" TO "+role)
	t.Cleanup(func() { query(t, p.Database, "DROP OWNED BY "+role, "DROP ROLE "+role) })
	address, err := url.Parse(p.Database)
	require.NoError(t, err)
	address.User = url.UserPassword(role, "secret")
	asService := "--database=" + address.String()

	d := doctor(t, nil, asService)
	d.finds("connections", preflight.Warned, "8 connections", "CONNECTION LIMIT")
	d.finds("tables", preflight.Failed, "payonce setup", "grant this one CREATE")
	require.Zero(t, p.Exec("setup").Wait())
	doctor(t, nil, asService).finds("tables", preflight.Failed, "lacks rights to orders")

	query(t, p.Database, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA "+schema+" TO "+role, "REVOKE UPDATE ON payments FROM "+role)
	doctor(t, nil, asService).finds("table-rights", preflight.Warned, "grant UPDATE on payments")
	doctor(t, nil, asService, "--services=order").finds("table-rights", preflight.OK)

	query(t, p.Database, "ALTER TABLE order_outbox SET UNLOGGED")
	doctor(t, nil, asService).finds("tables", preflight.Failed, "SET LOGGED on order_outbox")
	requireRefusal(t, p.Exec("order"), "SET LOGGED")
}
