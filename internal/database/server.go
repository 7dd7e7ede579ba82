package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Server is what [Open] learned about PostgreSQL.
type Server struct {
	Where    string // names it in errors
	Version  int    // the major one, such as 17
	Encoding string // of the database
	// ConnectionLimit is the lowest of the server's, the database's and the user's.
	ConnectionLimit int
	PoolSize        int // ours

	Fsync, FullPageWrites   bool
	SynchronousCommit       string // on our connections, whatever the server's default
	SynchronousStandbyNames string
	MayCreateTables         bool // in the schema that we use
}

// Server describes the server. Unless [DB.Postgres] is true, only Where is of use.
func (db *DB) Server() Server {
	server := db.server
	server.Where, server.PoolSize = db.where, db.pool.Stats().MaxOpenConnections
	return server
}

// readServer also learns which schemas the connection sees. PostgreSQL works that
// out anew for each statement, so later connections are pinned to today's answer.
//
// It sets nothing and prepares nothing. Behind a pooler in transaction mode,
// which is refused later, that would stay on a connection that others use.
func (db *DB) readServer(ctx context.Context) error {
	conn, err := pgx.ConnectConfig(ctx, db.postgres)
	if err != nil {
		return db.connectError(err)
	}
	defer func() { _ = conn.Close(ctx) }()
	var fromURL string
	err = conn.QueryRow(ctx, `
		SELECT coalesce(current_schema(), ''), strpos(current_setting('search_path'), '$user') > 0,
			array_to_string(ARRAY(SELECT quote_ident(name) FROM unnest(current_schemas(false)) AS name), ','),
			array_to_string(ARRAY(SELECT name FROM pg_settings WHERE source = 'client'), ','),
			current_setting('server_version_num')::int / 10000, current_setting('server_encoding'),
			current_setting('fsync')::bool, current_setting('full_page_writes')::bool,
			current_setting('synchronous_commit'), current_setting('synchronous_standby_names'),
			coalesce(has_schema_privilege(current_schema(), 'CREATE'), false),
			CASE WHEN rolsuper THEN current_setting('max_connections')::int
				ELSE least(current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int,
					nullif(rolconnlimit, -1), nullif(datconnlimit, -1)) END
		FROM pg_roles, pg_database WHERE rolname = session_user AND datname = current_database()`, pgx.QueryExecModeExec,
	).Scan(&db.schema, &db.pathFollowsUser, &db.searchPath, &fromURL, &db.server.Version, &db.server.Encoding,
		&db.server.Fsync, &db.server.FullPageWrites, &db.server.SynchronousCommit, &db.server.SynchronousStandbyNames,
		&db.server.MayCreateTables, &db.server.ConnectionLimit)
	if err != nil {
		return db.connectError(err)
	}
	if db.schema == "" {
		return fmt.Errorf("%s has no schema of the search_path that this user may use: run CREATE SCHEMA with that name, or correct --database", db.where)
	}
	db.settings = chooseSettings(db.postgres.RuntimeParams, strings.Split(fromURL, ","), db.settings)
	db.server.SynchronousCommit = cmp.Or(db.settings["synchronous_commit"], db.server.SynchronousCommit)
	return nil
}

// Standbys names the servers that PostgreSQL streams its whole log to. A subscriber, as for change data capture, is none.
func (db *DB) Standbys(ctx context.Context) (names []string, err error) {
	err = db.WithContext(ctx).Raw(`
		SELECT application_name FROM pg_stat_replication WHERE application_name NOT IN ('pg_basebackup', 'pg_receivewal')
			AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'logical' AND active_pid = pid)`).Scan(&names).Error
	if err != nil {
		return nil, fmt.Errorf("list the standbys of %s: %w", db.where, oneLine{err})
	}
	return names, nil
}

// errSharedSession is the cause and the cure for a pooler that does not keep sessions apart.
var errSharedSession = errors.New("a pooler shares its server connections between clients, as PgBouncer does in transaction or statement mode, " +
	"so our locks would not hold and events could repeat: set pool_mode = session for this database, or connect to PostgreSQL directly")

// CheckSessions fails unless each connection has a server process to itself, for as long as it lasts.
//
// Two clients take turns to ask which process serves them. A pooler that reuses the
// connection freed last gives both the same one. A pooler that goes round its
// connections gives one client two in a row, or has only one to give to both.
// So an idle pool shows itself in the first round; the others are for a busy one.
func (db *DB) CheckSessions(ctx context.Context) error {
	if !db.Postgres() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var clients [2]*pgconn.PgConn
	for i := range clients {
		conn, err := pgconn.ConnectConfig(ctx, &db.postgres.Config)
		if i > 0 && pgconn.Timeout(err) {
			return fmt.Errorf("%s gives us one connection but no second: raise the pooler's pool size (%w)", db.where, oneLine{err})
		}
		if err != nil {
			return db.connectError(err)
		}
		defer func() { _ = conn.Close(ctx) }()
		// Some proxies keep a session only from its first SET on. PgBouncer tracks this setting for each client.
		if _, err := conn.Exec(ctx, `SET application_name = 'payonce'`).ReadAll(); err != nil {
			return db.connectError(err)
		}
		clients[i] = conn
	}

	const rounds = 8
	var servedBy [2]string
	for _, i := range slices.Repeat([]int{0, 0, 1, 1}, rounds) {
		answer := clients[i].ExecParams(ctx, `SELECT pg_backend_pid() || ' ' || extract(epoch FROM pg_postmaster_start_time())`, nil, nil, nil, nil).Read()
		if answer.Err != nil {
			return db.connectError(answer.Err)
		}
		process := string(answer.Rows[0][0])
		if process == servedBy[1-i] || servedBy[i] != "" && process != servedBy[i] {
			return fmt.Errorf("cannot use %s: %w", db.where, errSharedSession)
		}
		servedBy[i] = process
	}
	return nil
}
