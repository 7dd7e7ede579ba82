package database_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

func connect(t *testing.T, address string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func setting(t *testing.T, db *database.DB, name string) (value string) {
	t.Helper()
	require.NoError(t, db.Raw("SELECT current_setting(?)", name).Scan(&value).Error)
	return value
}

func TestURLsThatPsqlTakesWork(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	address := testenv.DatabaseURL(t)
	for _, query := range []string{
		"keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=3", "keepalives=0",
		"gssencmode=prefer&gsslib=gssapi&gssdelegation=0&krbsrvname=postgres", "sslcompression=0&requiressl=0&sslsni=1",
		"ssl_min_protocol_version=TLSv1.2&ssl_max_protocol_version=TLSv1.3", "load_balance_hosts=random", "client_encoding=auto",
		"replication=false", "requirepeer=postgres", "connect_timeout=3", "target_session_attrs=prefer-standby", "application_name=me@corp",
	} {
		require.NoError(t, open(t, address+"&"+query).Ping(t.Context()), query)
	}

	db := open(t, address+"&tcp_user_timeout=9000&fallback_application_name=Shop&options=-c%20statement_timeout%3D30s%20-c%20synchronous_commit%3Doff")
	for name, want := range map[string]string{"tcp_user_timeout": "9000", "application_name": "Shop", "statement_timeout": "30s", "synchronous_commit": "on"} {
		assert.Equal(t, want, setting(t, db, name))
	}

	_, err := database.Open(t.Context(), database.Config{URL: address + "&keepalifes=1"})
	require.ErrorContains(t, err, "correct the parameter's name")

	// With hostaddr the names are not looked up.
	parsed, err := url.Parse(address)
	require.NoError(t, err)
	ip, port := connect(t, address).PgConn().Conn().RemoteAddr().String(), parsed.Port()
	ip = strings.Trim(ip[:strings.LastIndexByte(ip, ':')], "[]")
	for hosts, ips := range map[string]string{"": ip, "db.invalid": ip, "a.invalid,b.invalid": ip + "," + ip} {
		require.NoError(t, open(t, fmt.Sprintf("%s&host=%s&port=%s&hostaddr=%s", address, hosts, port, ips)).Ping(t.Context()), hosts)
	}
}

func TestAPoolerThatSharesSessionsIsFoundAndLeftAsItWas(t *testing.T) {
	t.Parallel()
	direct := testenv.NewDatabase(t, "")
	for _, mode := range []string{"transaction", "statement"} {
		for _, size := range []int{1, 2, 5} {
			for _, roundRobin := range []int{0, 1} {
				t.Run(fmt.Sprintf("%s mode, %d connections, round robin %d", mode, size, roundRobin), func(t *testing.T) {
					pooler := testenv.StartPgBouncer(t, direct, "pool_mode = transaction",
						fmt.Sprint("default_pool_size = ", size), fmt.Sprint("server_round_robin = ", roundRobin))
					others := make([]*pgx.Conn, size)
					for i := range others {
						others[i] = connect(t, pooler.URL+"&default_query_exec_mode=simple_protocol")
					}
					// Open transactions make the pooler use every server connection that it may.
					leftOnServers := func() (left int) {
						for _, other := range others {
							tx, err := other.Begin(t.Context())
							require.NoError(t, err)
							defer func() { require.NoError(t, tx.Rollback(t.Context())) }()
							var n int
							require.NoError(t, tx.QueryRow(t.Context(), `SELECT (SELECT count(*) FROM pg_prepared_statements) +
								(SELECT count(*) FROM pg_settings WHERE source = 'session' AND name <> 'application_name')`).Scan(&n))
							left += n
						}
						return left
					}
					before := leftOnServers()

					pooler.SetPoolMode(mode)
					for _, protocol := range []string{"cache_statement", "exec", "simple_protocol"} {
						db := open(t, pooler.URL+"&default_query_exec_mode="+protocol)
						require.ErrorContains(t, db.CheckSessions(t.Context()), "set pool_mode = session", protocol)
					}
					pooler.SetPoolMode("transaction")
					assert.Equal(t, before, leftOnServers(), "settings and prepared statements")
				})
			}
		}
	}
}

func TestASessionPoolOfOneIsRefused(t *testing.T) {
	t.Parallel()
	pooler := testenv.StartPgBouncer(t, testenv.NewDatabase(t, ""), "pool_mode = session", "default_pool_size = 1")
	require.ErrorContains(t, open(t, pooler.URL+"&connect_timeout=2").CheckSessions(t.Context()), "raise the pooler's pool size")
}

func TestALockIsGivenUpWhenThePoolerStopsKeepingSessions(t *testing.T) {
	t.Parallel()
	pooler := testenv.StartPgBouncer(t, testenv.NewDatabase(t, ""), "pool_mode = session", "server_round_robin = 1")
	_, err := database.Open(t.Context(), database.Config{URL: pooler.URL + "&search_path=public"})
	require.ErrorContains(t, err, "ALTER ROLE")
	db := open(t, pooler.URL)
	require.NoError(t, db.CheckSessions(t.Context()))

	err = db.WithLock(t.Context(), "job", func(held context.Context, _ *database.Session) error {
		pooler.SetPoolMode("transaction")
		receive(t, held.Done())
		return nil
	})
	require.ErrorContains(t, err, "set pool_mode = session")
}

// logLines passes on each line of a log, unless nobody is waiting for one.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

// This test takes over the default logger, so it cannot be parallel.
func TestAMigrationStepsAsideWhileABackupHoldsItsTable(t *testing.T) {
	testenv.NeedPostgres(t)
	log := make(logLines, 1)
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	const create, alter = "CREATE TABLE letters (body text);", "ALTER TABLE letters ADD COLUMN stamp text;"
	ctx, address := t.Context(), testenv.DatabaseURL(t)
	db := open(t, address)
	require.NoError(t, db.Migrate(ctx, "post", migrations(create)))

	// This is what pg_dump does before it copies a table.
	backup := connect(t, address+"&application_name=pg_dump")
	_, err := backup.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; LOCK TABLE letters IN ACCESS SHARE MODE")
	require.NoError(t, err)
	migrated := make(chan error, 1)
	go func() { migrated <- db.Migrate(ctx, "post", migrations(create, alter)) }()
	testenv.Eventually(t, "the migration to ask for its lock", func() (asked bool) {
		require.NoError(t, db.Raw("SELECT count(*) > 0 FROM pg_locks WHERE relation = 'letters'::regclass AND NOT granted").Scan(&asked).Error)
		return asked
	})
	run(t, db, "INSERT INTO letters VALUES ('while the backup runs')")
	assert.Contains(t, receive(t, log), fmt.Sprintf("pg_dump (pid %d) on letters", backup.PgConn().PID()))

	require.NoError(t, backup.Close(ctx))
	require.NoError(t, receive(t, migrated))
	run(t, db, "UPDATE letters SET stamp = 'first class'")
}

func TestMissingRightsAreNamedAtStart(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	ctx, address := t.Context(), testenv.DatabaseURL(t)
	const create = "CREATE TABLE letters (body text); CREATE TABLE post_outbox (body text);"
	owner := open(t, address)
	require.NoError(t, owner.Migrate(ctx, "post", migrations(create)))
	role := newRole(t, owner)
	service := open(t, withOptions(t, address, map[string]string{"role": role}))

	require.ErrorContains(t, service.CheckMigrated(ctx, "post", migrations(create)), "lacks rights to letters, post_outbox, post_schema_version in")
	run(t, owner, "GRANT SELECT, INSERT ON letters, post_outbox TO "+role, "GRANT SELECT ON post_schema_version TO "+role)
	require.ErrorContains(t, service.CheckMigrated(ctx, "post", migrations(create)), "lacks rights to post_outbox in")
	run(t, owner, "GRANT UPDATE, DELETE ON post_outbox TO "+role)
	require.NoError(t, service.CheckMigrated(ctx, "post", migrations(create)))
	require.ErrorContains(t, service.Migrate(ctx, "post", migrations(create, "ALTER TABLE letters ADD COLUMN stamp text;")), "as their owner")
}

func TestTheLowestConnectionLimitIsRead(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	address, err := url.Parse(testenv.DatabaseURL(t))
	require.NoError(t, err)
	owner := open(t, address.String())
	role := newRole(t, owner)
	run(t, owner, "ALTER ROLE "+role+" LOGIN PASSWORD 'secret' CONNECTION LIMIT 3")
	address.User = url.UserPassword(role, "secret")

	server := open(t, address.String()).Server()
	assert.Equal(t, 3, server.ConnectionLimit)
	assert.Equal(t, "UTF8", server.Encoding)
	assert.True(t, strings.HasPrefix(setting(t, owner, "server_version"), fmt.Sprint(server.Version)))
}
