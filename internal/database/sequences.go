package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"
	"gorm.io/gorm"
)

// An identity is a column whose values come from a sequence. Its names are quoted for SQL.
type identity struct {
	Table, Column, Sequence string
	Readable                bool // whether this user may read the sequence
}

// advanceSequences moves each sequence of a service's tables past the ids in use.
// Logical replication and many copying tools bring the rows and leave the
// sequences at 1, and then new rows clash with old ones. SQLite cannot lag.
func (db *DB) advanceSequences(ctx context.Context, service string, migrations fs.FS) error {
	if !db.Postgres() {
		return nil
	}
	identities, err := db.identities(ctx, migrations)
	if err != nil {
		return fmt.Errorf("list the sequences of the %s tables in %s: %w", service, db.where, oneLine{err})
	}
	for _, id := range identities {
		lags, err := id.lags(db.WithContext(ctx))
		if lags {
			err = db.Write(ctx, id.advance)
		}
		if lags && hasCode(err, insufficientPrivilege) {
			return fmt.Errorf("sequence %s in %s is behind its table, as after a move, and this user may not change it: "+
				"run `payonce setup` as the tables' owner", id.Sequence, db.where)
		}
		if err != nil {
			return fmt.Errorf("bring sequence %s in %s up to its table: %w", id.Sequence, db.where, oneLine{err})
		}
	}
	return nil
}

func (db *DB) identities(ctx context.Context, migrations fs.FS) (found []identity, err error) {
	tables, err := tableNames(migrations)
	if err != nil {
		return nil, err
	}
	err = db.WithContext(ctx).Raw(`
		SELECT name AS table, quote_ident(attname) AS column, pg_get_serial_sequence(name, attname) AS sequence,
			has_sequence_privilege(pg_get_serial_sequence(name, attname), 'SELECT') AS readable
		FROM unnest(string_to_array(?, ',')) AS name
		JOIN pg_attribute ON attrelid = to_regclass(name) AND attidentity <> '' AND NOT attisdropped`,
		tables).Scan(&found).Error
	return found, err
}

// lags reads the rows before the sequence, so that inserts in between cannot look like a lag.
func (id identity) lags(conn *gorm.DB) (bool, error) {
	var highest sql.NullInt64
	if err := conn.Raw(fmt.Sprintf("SELECT max(%s) FROM %s", id.Column, id.Table)).Scan(&highest).Error; err != nil || !highest.Valid {
		return false, err
	}
	if !id.Readable {
		next, known := id.drawNext(conn)
		return known && next <= highest.Int64, nil
	}
	var next int64
	err := conn.Raw("SELECT last_value + is_called::int FROM " + id.Sequence).Scan(&next).Error
	return err == nil && next <= highest.Int64, err
}

var failingRow = regexp.MustCompile(`\((\d+), `)

// drawNext is for a user who was granted the table alone, which is enough to
// insert. An empty row is refused, and the refusal shows the id that it would
// have had, as its first value.
func (id identity) drawNext(conn *gorm.DB) (next int64, known bool) {
	tx := conn.Begin()
	defer tx.Rollback()
	refusal, ok := errors.AsType[*pgconn.PgError](tx.Exec("INSERT INTO " + id.Table + " DEFAULT VALUES").Error)
	if !ok {
		return 0, false
	}
	match := failingRow.FindStringSubmatch(refusal.Detail)
	if match == nil {
		return 0, false
	}
	next, err := strconv.ParseInt(match[1], 10, 64)
	return next, err == nil
}

// advance keeps writers out while it works. Otherwise they could draw ids
// between our reading and our writing, and we would set the sequence back.
func (id identity) advance(tx *gorm.DB) error {
	if err := tx.Exec("LOCK TABLE " + id.Table + " IN SHARE ROW EXCLUSIVE MODE").Error; err != nil {
		return err
	}
	return tx.Exec(fmt.Sprintf("SELECT setval(?::text::regclass, greatest((SELECT max(%s) FROM %s), last_value)) FROM %s",
		id.Column, id.Table, id.Sequence), id.Sequence).Error
}
