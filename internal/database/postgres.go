package database

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/stdlib"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
)

const (
	connectTimeout = 5 * time.Second
	// idlePingTimeout is short because a call may draw two dead connections
	// from the pool before it opens a new one.
	idlePingTimeout = 2 * time.Second
)

func postgresDialect(conn gorm.ConnPool) gorm.Dialector {
	return postgres.New(postgres.Config{Conn: conn})
}

func openPostgres(ctx context.Context, url string) (*DB, error) {
	cfg, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	db := &DB{postgres: cfg, where: "PostgreSQL at " + net.JoinHostPort(cfg.Host, strconv.Itoa(int(cfg.Port))), settings: map[string]string{}}
	// libpq sets this on its own socket. Our calls have deadlines, so it goes to the server's end.
	if timeout := take(cfg, "tcp_user_timeout"); timeout != "" {
		db.settings["tcp_user_timeout"] = timeout
	}
	if err := db.readServer(ctx); err != nil {
		return nil, err
	}
	db.pool, db.batchPool = db.postgresPool(nil), db.postgresBatchPool()
	return db, nil
}

func (db *DB) connectError(err error) error {
	if errors.Is(err, pgconn.ErrReadOnlyConnection) {
		return errors.New("the only PostgreSQL servers that answer are read-only: start the primary, name it in --database, " +
			"or turn default_transaction_read_only off for this user")
	}
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return fmt.Errorf("cannot reach %s: start it, or correct the address or sslmode in --database (%w)", db.where, oneLine{err})
	}
	advice := "check the server and --database"
	switch {
	case strings.HasPrefix(refusal.Code, "28"):
		advice = "correct the user and password in --database"
	case refusal.Code == "3D000":
		advice = "create the database, or correct its name in --database"
	case refusal.Code == insufficientPrivilege:
		advice = "grant this user the right that it lacks"
	case refusal.Code == "42704":
		advice = "correct the parameter's name in --database"
	case refusal.Code == "53300":
		advice = "raise max_connections or the CONNECTION LIMIT, or lower --database-connections"
	case strings.HasPrefix(refusal.Message, "unsupported startup parameter"): // PgBouncer's words
		advice = "take the parameter out of --database, and set it with ALTER ROLE ... SET"
	}
	return fmt.Errorf("%s refused the connection: %s (%w)", db.where, advice, oneLine{refusal})
}

// postgresConfig is the configuration of a connection with further settings.
func (db *DB) postgresConfig(further map[string]string) *pgx.ConnConfig {
	cfg := db.postgres.Copy()
	settings := maps.Clone(db.settings)
	settings["search_path"] = db.searchPath
	maps.Copy(settings, further)
	// A pooler such as PgBouncer refuses them as parameters of the connection.
	cfg.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		encoded, err := json.Marshal(settings)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, cfg.ConnectTimeout)
		defer cancel()
		return conn.ExecParams(ctx, `SELECT set_config(key, value, false) FROM json_each_text($1)`, [][]byte{encoded}, nil, nil, nil).Read().Err
	}
	return cfg
}

func (db *DB) postgresPool(settings map[string]string, opts ...stdlib.OptionOpenDB) *sql.DB {
	return stdlib.OpenDB(*db.postgresConfig(settings),
		append(opts, stdlib.OptionAfterConnect(scanTimesAsUTC), stdlib.OptionShouldPing(foundDead))...)
}

// postgresBatchPool is for batches, each of which uses one connection at a time.
// Planning their statements anew would take longer than running them.
func (db *DB) postgresBatchPool() *sql.DB {
	pool := db.postgresPool(map[string]string{"plan_cache_mode": "force_generic_plan"}, stdlib.OptionResetSession(db.discardOldPlans))
	pool.SetMaxIdleConns(math.MaxInt)
	return pool
}

func scanTimesAsUTC(_ context.Context, conn *pgx.Conn) error {
	conn.TypeMap().RegisterType(&pgtype.Type{
		Name: "timestamptz", OID: pgtype.TimestamptzOID, Codec: &pgtype.TimestamptzCodec{ScanLocation: time.UTC},
	})
	return nil
}

// foundDead tests a connection that has been idle. The driver's own test has
// no deadline; it runs only when this one has closed the connection.
func foundDead(ctx context.Context, idle stdlib.ShouldPingParams) bool {
	if idle.IdleDuration < time.Second {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, idlePingTimeout)
	defer cancel()
	return idle.Conn.Ping(ctx) != nil
}
