package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

const (
	// callTimeout ends a call whose connection has gone silent. It is longer
	// than the server's own timeouts, which give the better error.
	callTimeout = 10 * time.Second

	defaultConnections = 10
	maxConflictRetries = 5
)

// Config says which database to use.
type Config struct {
	URL         string `name:"database" secret:"" placeholder:"URL" help:"A postgres:// URL, or the path of a SQLite file."`
	Connections int    `name:"database-connections" default:"10" help:"Size of the connection pool. Each kind of grouped write takes one connection more, and each outbox relay two."`
}

// Validate checks what can be checked without connecting. An empty URL passes,
// because a command may fill it in; Open refuses it.
func (c Config) Validate() error {
	if c.Connections < 0 || c.Connections > 1000 {
		return fmt.Errorf("--database-connections is %d: use 1 to 1000", c.Connections)
	}
	return nil
}

// DB is an open database. It is safe for concurrent use.
type DB struct {
	*gorm.DB
	pool *sql.DB

	// On SQLite, batches write through the pool above.
	batchDB   *gorm.DB
	batchPool *sql.DB

	batchInputs atomic.Int64 // how many all batches have taken

	// where names the database in errors, without its password.
	where      string
	inspecting bool // see OpenToInspect

	postgres        *pgx.ConnConfig // nil on SQLite
	server          Server
	settings        map[string]string // made on each connection
	schema          string            // the first of searchPath, in which tables are made
	searchPath      string
	pathFollowsUser bool // the configured search_path has "$user" in it

	path string
	// writer queues this process's SQLite writers, which would otherwise
	// poll for the file's lock, slowly and unfairly.
	writer chan struct{}
}

// Open connects, and creates a SQLite file that does not exist yet.
func Open(ctx context.Context, cfg Config) (*DB, error) { return open(ctx, cfg, false) }

// OpenToInspect is Open for a command that must change nothing. It creates no
// file, and fails with [ErrNotSetUp] instead. [DB.CheckMigrated] then moves no sequence.
func OpenToInspect(ctx context.Context, cfg Config) (*DB, error) { return open(ctx, cfg, true) }

func open(ctx context.Context, cfg Config, inspecting bool) (*DB, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()

	var db *DB
	var err error
	url := strings.TrimSpace(strings.TrimPrefix(cfg.URL, "\ufeff"))
	scheme, rest, isURL := strings.Cut(url, "://")
	switch scheme = strings.ToLower(scheme); {
	case url == "":
		return nil, errors.New("no database: set --database to a postgres:// URL or the path of a SQLite file")
	case isURL && (scheme == "postgres" || scheme == "postgresql"):
		db, err = openPostgres(ctx, "postgres://"+rest)
	case strings.HasPrefix(url, "cG9zdGdyZX"): // "postgres", as a Kubernetes Secret shows it
		return nil, errors.New("--database is a PostgreSQL URL in base64: decode it")
	case isURL || looksLikeConnectionString(url):
		return nil, errors.New("--database is neither postgres://user:password@host:port/name nor the path of a SQLite file")
	default:
		db, err = openSQLite(ctx, url, inspecting)
	}
	if err != nil {
		return nil, err
	}

	db.inspecting = inspecting
	size := cfg.Connections
	if size == 0 {
		size = defaultConnections
	}
	db.pool.SetMaxOpenConns(size)
	db.pool.SetMaxIdleConns(size)
	db.DB, err = db.gormOn(db.pool)
	if db.batchDB = db.DB; err == nil && db.Postgres() {
		db.batchDB, err = db.gormOn(db.batchPool)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", db.where, err), db.Close())
	}
	return db, nil
}

// looksLikeConnectionString catches what would otherwise become a SQLite file
// with a password in its name.
func looksLikeConnectionString(s string) bool {
	s = strings.ToLower(s)
	for _, prefix := range []string{"postgres:", "postgresql:", "host=", "user=", "dbname="} {
		if strings.HasPrefix(s, prefix) {
			return true
		}
	}
	return strings.Contains(s, "password=") || userAndPassword.MatchString(s)
}

// userAndPassword finds user:password@ in a URL whose scheme is missing or mistyped.
var userAndPassword = regexp.MustCompile(`:[^/\\]*@`)

func (db *DB) gormOn(conn gorm.ConnPool) (*gorm.DB, error) {
	dialect := sqliteDialect
	if db.Postgres() {
		dialect = postgresDialect
	}
	return gorm.Open(dialect(conn), &gorm.Config{
		Logger:                    logger.Discard, // it would print the rows' values
		QueryFields:               true,           // a prepared SELECT * fails once its table has gained a column
		SkipDefaultTransaction:    true,
		DisableAutomaticPing:      true,
		DefaultContextTimeout:     callTimeout,
		DefaultTransactionTimeout: callTimeout,
		NowFunc:                   func() time.Time { return storedTime(time.Now()) },
	})
}

// Postgres reports whether this is PostgreSQL rather than SQLite.
func (db *DB) Postgres() bool { return db.postgres != nil }

// Ping reports whether the database answers.
func (db *DB) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := db.pool.PingContext(ctx); err != nil {
		return fmt.Errorf("%s does not answer: %w", db.where, oneLine{err})
	}
	return nil
}

// Close closes the connections.
func (db *DB) Close() error {
	if db.Postgres() {
		return errors.Join(db.pool.Close(), db.batchPool.Close())
	}
	return db.pool.Close()
}

// Write runs fn in a transaction, and again if that lost a deadlock or a
// serialization conflict. So fn has no effect outside tx, and starts no other
// write. After an error that is [Unavailable], the commit may have happened.
func (db *DB) Write(ctx context.Context, fn func(tx *gorm.DB) error) error {
	return db.write(ctx, db.DB, inTransaction(fn))
}

func inTransaction(fn func(tx *gorm.DB) error) func(conn *gorm.DB) error {
	return func(conn *gorm.DB) error { return conn.Transaction(fn) }
}

func (db *DB) write(ctx context.Context, pool *gorm.DB, fn func(conn *gorm.DB) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if !db.Postgres() {
		select {
		case db.writer <- struct{}{}:
			defer func() { <-db.writer }()
		case <-ctx.Done():
			return fmt.Errorf("wait to write to %s: %w", db.where, ctx.Err())
		}
	}
	for retries := 0; ; retries++ {
		err := fn(pool.WithContext(ctx))
		if !lostConflict(err) || retries == maxConflictRetries {
			return err
		}
	}
}
