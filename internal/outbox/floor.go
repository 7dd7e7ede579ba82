package outbox

import (
	"database/sql"
	"fmt"
	"math"
	"slices"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

const (
	// raiseEvery is how many ids pass between two attempts to raise a floor.
	raiseEvery = 256
	// sweepEvery is the least time between two looks below a floor. Slow ones are
	// spaced further, so that they take at most one part in sweepShare of the time.
	sweepEvery = time.Minute
	sweepShare = 100
)

// A floor is a low-water mark: no row below it waits to be sent, and none will come.
//
// While a report or a pg_dump holds a snapshot, PostgreSQL keeps every row that was deleted
// since, and a search from the table's start reads them all. So searches start at the floor.
//
// The last id that was sent would not do as a floor, since a row can commit after one with a
// higher id. But a transaction locks the table before it draws an id, and keeps the lock until
// it has ended. So we take an id that we have seen, and note who holds that lock. Once they
// have all ended, no row can appear at or below that id.
//
// The zero floor leaves out no row. SQLite keeps no deleted rows and reuses ids, so there it stays zero.
type floor struct {
	id      int64
	final   int64    // no new row can appear at or below this id
	pending int64    // becomes final once writers have ended
	writers []string // their virtual transaction ids

	seen      int64 // at the last attempt to raise the floor
	nextSweep time.Time
}

// lowest is the id at which a search starts.
func (f *floor) lowest() int64 {
	if f.id == 0 {
		return math.MinInt64
	}
	return f.id
}

// due reports whether it is time to call raise.
func (f *floor) due(seen int64) bool {
	return seen-f.seen >= raiseEvery || f.id != 0 && time.Now().After(f.nextSweep)
}

// raise moves the floor up as far as is safe. seen is the id of a row that the caller has read,
// or zero. An error leaves the floor safe to use.
func (f *floor) raise(conn *gorm.DB, table string, seen int64) error {
	f.seen = max(f.seen, seen)
	if err := f.sweep(conn, table); err != nil {
		return err
	}

	var writers []string
	var writer string
	err := database.Each(conn.Raw(`
		SELECT virtualtransaction FROM pg_locks
		WHERE relation = to_regclass(?) AND mode = 'RowExclusiveLock'
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`, table),
		func() { writers = append(writers, writer) }, &writer)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(writers, func(w string) bool { return slices.Contains(f.writers, w) }) {
		f.final, f.pending, f.writers = f.pending, f.seen, writers
	}
	if len(f.writers) == 0 {
		f.final = f.pending
	}
	if f.final == 0 {
		return nil
	}

	// This is a statement of its own, so that it sees what those writers committed.
	first, err := firstWaiting(conn, table, f.lowest(), f.final)
	switch {
	case err != nil:
	case first.Valid:
		f.id = first.Int64
	default:
		f.id = f.final + 1
	}
	return err
}

// sweep starts the floor afresh if a row is below it. Only an operator can put one
// there, by restarting the sequence, restoring rows or clearing a refusal.
func (f *floor) sweep(conn *gorm.DB, table string) error {
	began := time.Now()
	if began.Before(f.nextSweep) {
		return nil
	}
	below, err := firstWaiting(conn, table, math.MinInt64, max(f.id-1, 0))
	if below.Valid {
		*f = floor{}
	}
	f.nextSweep = time.Now().Add(max(sweepEvery, sweepShare*time.Since(began)))
	return err
}

func firstWaiting(conn *gorm.DB, table string, from, to int64) (id sql.NullInt64, err error) {
	query := fmt.Sprintf(`SELECT (SELECT id FROM %s WHERE id BETWEEN ? AND ? AND refusal IS NULL ORDER BY id LIMIT 1)`, table)
	err = conn.Raw(query, from, to).Row().Scan(&id)
	return id, err
}
