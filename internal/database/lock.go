package database

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"sync"
	"time"

	"github.com/libtnb/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"example.com/payonce/internal/backoff"
)

const (
	heartbeatEvery   = 2 * time.Second
	heartbeatTimeout = 5 * time.Second
	lockPollEvery    = time.Second
)

// dedicatedSettings make the server end a connection, and so free its lock,
// after three missed heartbeats.
var dedicatedSettings = map[string]string{"idle_session_timeout": "6s"}

// A Session runs statements for the holder of a lock. On PostgreSQL its statements run on the
// connection that holds the lock, so none can succeed once the lock has passed
// on, however long this process was paused.
type Session struct {
	db *DB
	// On PostgreSQL, the holder writes a random text of its own into a setting of the server process that has the lock.
	setting, holder string

	mu   sync.Mutex // one statement at a time on conn
	conn *gorm.DB   // nil on SQLite
}

// Do runs fn while the lock is held. Each statement commits by itself unless fn
// starts a transaction. A ctx that ends during a statement costs the lock.
func (s *Session) Do(ctx context.Context, fn func(conn *gorm.DB) error) error {
	if s.conn == nil {
		return s.db.write(ctx, s.db.DB, fn)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return fn(s.conn.WithContext(ctx))
}

// Held is a SQL condition that is true only where and while this session has the lock. It is for
// a statement that must not run without it even if a pooler starts to share connections between clients.
func (s *Session) Held() clause.Expression {
	if s.conn == nil {
		return gorm.Expr("true")
	}
	return gorm.Expr("(current_setting(?, true) = ?)", s.setting, s.holder)
}

// WithLock waits for the lock called name, runs work, and frees the lock.
// If the lock is lost, work's context ends and the loss is returned.
//
// A holder that dies frees the lock at once. On PostgreSQL, one that is paused
// or cut off loses it within about seven seconds and may learn of that late:
// what must not happen without the lock goes through the [Session]. On SQLite a
// paused holder keeps it, as it would keep the file's write lock.
func (db *DB) WithLock(ctx context.Context, name string, work func(ctx context.Context, s *Session) error) error {
	return db.TryWithLock(ctx, name, math.MaxInt64, work)
}

// ErrLockHeld means that somebody else kept a lock for longer than the caller would wait.
var ErrLockHeld = errors.New("another process holds it")

// TryWithLock is [DB.WithLock] with a limit on the wait, after which it returns [ErrLockHeld].
func (db *DB) TryWithLock(ctx context.Context, name string, wait time.Duration, work func(ctx context.Context, s *Session) error) error {
	pool, err := db.lockPool(name)
	if err != nil {
		return fmt.Errorf("open lock %s: %w", name, err)
	}
	defer func() { _ = pool.Close() }() // frees the lock
	session := &Session{db: db, setting: fmt.Sprintf("payonce.lock_%x", db.key(name)), holder: rand.Text()}
	conn, err := session.acquire(ctx, pool, name, wait)
	if err != nil {
		return fmt.Errorf("take lock %s in %s: %w", name, db.where, oneLine{err})
	}
	defer func() { _ = conn.Close() }()

	if !db.Postgres() {
		return work(ctx, session)
	}
	if session.conn, err = db.gormOn(conn); err != nil {
		return fmt.Errorf("use lock %s: %w", name, err)
	}

	held, lose := context.WithCancel(ctx)
	defer lose()
	finished, lost := make(chan struct{}), make(chan error, 1)
	go func() {
		lost <- session.keepAlive(context.WithoutCancel(ctx), finished)
		lose()
	}()
	err = func() error {
		defer close(finished)
		return work(held, session)
	}()
	if cause := <-lost; cause != nil && ctx.Err() == nil {
		return fmt.Errorf("lost lock %s in %s: %w", name, db.where, cause)
	}
	return err
}

// lockPool opens what the lock lives in. On SQLite that is an empty database
// beside ours, whose file lock the operating system frees with the process.
func (db *DB) lockPool(name string) (*sql.DB, error) {
	if db.Postgres() {
		return db.postgresPool(dedicatedSettings), nil
	}
	return sql.Open(sqlite.DriverName, sqliteURI(db.sidecar(name, ".lock"), ""))
}

// acquire polls, because a statement that waited for the lock would hold a
// snapshot, and that keeps PostgreSQL from clearing dead rows.
func (s *Session) acquire(ctx context.Context, pool *sql.DB, name string, wait time.Duration) (*sql.Conn, error) {
	conn, err := pool.Conn(ctx)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, lockPollEvery) {
		locked, err := s.tryLock(ctx, conn, name)
		if locked {
			return conn, nil
		}
		if err == nil && time.Since(began) >= wait {
			err = ErrLockHeld
		}
		if err == nil {
			err = backoff.Sleep(ctx, pause)
		}
		if err != nil {
			_ = conn.Close()
			return nil, err
		}
	}
}

func (s *Session) tryLock(ctx context.Context, conn *sql.Conn, name string) (locked bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if s.db.Postgres() {
		err = conn.QueryRowContext(ctx, "SELECT CASE WHEN pg_try_advisory_lock($1) THEN set_config($2, $3, false) = $3 ELSE false END",
			s.db.key(name), s.setting, s.holder).Scan(&locked)
		return locked, err
	}
	if _, err = conn.ExecContext(ctx, "PRAGMA journal_mode=OFF; BEGIN IMMEDIATE"); sqliteBusy(err) {
		return false, nil
	}
	return err == nil, err
}

// key turns the name of a lock or a Notifier into a number. Those are shared by a whole PostgreSQL
// database, so the schema is part of it.
func (db *DB) key(name string) int64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(db.schema + "\x00" + name))
	return int64(hash.Sum64() >> 1)
}

// keepAlive sends heartbeats until finished closes or one fails.
func (s *Session) keepAlive(ctx context.Context, finished <-chan struct{}) error {
	for {
		select {
		case <-finished:
			return nil
		case <-time.After(backoff.UntilTick(heartbeatEvery)):
		}
		err := s.Do(ctx, func(conn *gorm.DB) error {
			ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
			defer cancel()
			var held bool
			err := conn.WithContext(ctx).Raw("SELECT ? IS TRUE", s.Held()).Row().Scan(&held)
			const statementMissing, statementExists = "26000", "42P05"
			if err == nil && !held || hasCode(err, statementMissing, statementExists) {
				return errSharedSession
			}
			return err
		})
		if err != nil {
			return oneLine{err}
		}
	}
}
