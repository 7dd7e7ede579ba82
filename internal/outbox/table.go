package outbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

// A batch ends with the row that reaches either bound.
const (
	maxBatchRows  = 2000
	maxBatchBytes = 4 << 20
)

const (
	deleteSQL = `DELETE FROM %[1]s WHERE id BETWEEN ? AND ? AND token = ?`

	// oldestSQL picks the next batch from all rows above the [floor], never from those
	// after the last batch: a row can commit after one with a higher id. It leaves out
	// the rows being deleted, which the rest of a PostgreSQL statement still sees.
	oldestSQL = `
		SELECT id FROM (
			SELECT id, sum(size) OVER (ORDER BY id) - size AS bytes_before FROM (
				SELECT id, coalesce(length(key), 0) + coalesce(length(value), 0) + coalesce(length(headers), 0) AS size
				FROM %[1]s WHERE id >= ? AND refusal IS NULL AND (token IS NULL OR token <> ?)
				ORDER BY id LIMIT ?
			) AS oldest
		) AS sized WHERE bytes_before < ?`

	returningSQL     = ` RETURNING id, topic, key, value, headers`
	sqliteStampSQL   = `UPDATE %[1]s SET token = ? WHERE ? AND id IN (` + oldestSQL + `)` + returningSQL
	postgresStampSQL = `WITH sent AS (` + deleteSQL + `),
		batch AS (UPDATE %[1]s SET token = ? WHERE ? AND id = ANY (ARRAY(` + oldestSQL + `))` + returningSQL + `)`

	// The table's statistics are always wrong, as it swings between empty and
	// full. A plain index scan is right at any size, and alone marks dead index
	// entries for the next scan to skip. With the plan fixed like this, it can be cached.
	plannerSQL = `SET enable_seqscan = off; SET enable_bitmapscan = off; SET plan_cache_mode = force_generic_plan`
)

type row struct {
	id                  int64
	topic               string
	key, value, headers database.Blob
}

type batch struct {
	token token
	rows  []row
	full  bool // more rows may be waiting
}

// lockedTable is the table as the active relay sees it. Every statement goes
// through the lock's session, so a relay that lost the lock changes nothing.
type lockedTable struct {
	session  *database.Session
	name     string
	postgres bool
	floor    floor // starts afresh with each term, since the server may be another one by then

	// These are the relay's own copy of the Count. They stay zero unless it is counting.
	counting           bool
	stamped, confirmed int64
}

func (t *lockedTable) sql(format string) string { return fmt.Sprintf(format, t.name) }

func (t *lockedTable) exec(ctx context.Context, what, sql string, args ...any) error {
	err := t.session.Do(ctx, func(conn *gorm.DB) error { return conn.Exec(sql, args...).Error })
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// prepare sets the session up, and gives refused rows another chance.
func (t *lockedTable) prepare(ctx context.Context) error {
	if t.postgres {
		if err := t.exec(ctx, "set up the planner", plannerSQL); err != nil {
			return err
		}
	}
	return t.exec(ctx, "take back refused rows", t.sql(`UPDATE %s SET refusal = NULL WHERE refusal IS NOT NULL`))
}

func (t *lockedTable) startCounting(ctx context.Context) error {
	return t.session.Do(ctx, func(conn *gorm.DB) error {
		count, err := readCount(conn, t.name)
		t.counting, t.stamped = true, count.Stamped
		return err
	})
}

func (t *lockedTable) delete(ctx context.Context, sent token) error {
	return t.exec(ctx, "delete sent rows", t.sql(deleteSQL), sent.first, sent.last, sent.stamp)
}

func (t *lockedTable) setAside(ctx context.Context, id int64, refusal string) error {
	return t.exec(ctx, "set a row aside", t.sql(`UPDATE %s SET refusal = ?, token = NULL WHERE id = ?`), refusal, id)
}

// stamps returns the tokens that rows bear. There can be several, since the rows
// of an attempt that failed keep theirs until they are stamped again.
func (t *lockedTable) stamps(ctx context.Context) (tokens []token, err error) {
	err = t.session.Do(ctx, func(conn *gorm.DB) error {
		var found token
		query := conn.Raw(t.sql(`SELECT token, min(id), max(id) FROM %s WHERE token IS NOT NULL GROUP BY token`))
		return database.Each(query, func() { tokens = append(tokens, found) }, &found.stamp, &found.first, &found.last)
	})
	if err != nil {
		return nil, fmt.Errorf("look for stamped rows: %w", err)
	}
	return tokens, nil
}

// leftover returns the rows that bear a token.
func (t *lockedTable) leftover(ctx context.Context, stamped token) (leftover, error) {
	b := leftover{token: stamped}
	err := t.session.Do(ctx, func(conn *gorm.DB) error {
		var r row
		query := conn.Raw(t.sql(`SELECT topic, key, value, headers, created_at FROM %s WHERE id BETWEEN ? AND ? AND token = ? ORDER BY created_at`),
			stamped.first, stamped.last, stamped.stamp)
		return database.Each(query, func() { b.rows = append(b.rows, r) }, &r.topic, &r.key, &r.value, &r.headers, &b.queued)
	})
	if err != nil {
		return b, fmt.Errorf("read stamped rows: %w", err)
	}
	return b, nil
}

// nextBatch deletes the batch that was sent and stamps the next one, of at most
// limit rows. Both happen in one commit: Kafka keeps only the latest token, so
// the rows of the one before must be gone for good by then.
func (t *lockedTable) nextBatch(ctx context.Context, sent token, limit int) (batch, error) {
	if t.postgres && t.floor.due(sent.last) {
		// A floor that stays low only costs time, and a lost connection fails the next statement too.
		_ = t.session.Do(ctx, func(conn *gorm.DB) error { return t.floor.raise(conn, t.name, sent.last) })
	}
	next := batch{token: newToken()}
	deleteArgs := []any{sent.first, sent.last, sent.stamp}
	stampArgs := []any{next.token.stamp, t.session.Held(), t.floor.lowest(), sent.stamp, limit, maxBatchBytes}

	stamp := t.stampOnSQLite
	if t.postgres {
		stamp = t.stampOnPostgres
	}
	var counted bool
	err := t.session.Do(ctx, func(conn *gorm.DB) (err error) {
		next.rows, counted, err = stamp(conn, deleteArgs, stampArgs)
		return err
	})
	if err != nil {
		return batch{}, fmt.Errorf("stamp rows: %w", err)
	}
	if len(next.rows) == 0 {
		return batch{}, nil
	}
	if t.counting {
		if !counted { // the database was restored under this relay
			return batch{}, errCountChanged
		}
		t.stamped++
	}

	slices.SortFunc(next.rows, func(a, b row) int { return cmp.Compare(a.id, b.id) })
	next.token.first, next.token.last = next.rows[0].id, next.rows[len(next.rows)-1].id
	bytes := 0
	for _, r := range next.rows {
		bytes += len(r.key) + len(r.value) + len(r.headers)
	}
	next.full = len(next.rows) == limit || bytes >= maxBatchBytes
	return next, nil
}

func (t *lockedTable) countArgs(conn *gorm.DB) []any {
	return []any{t.confirmed, database.NowMillis(conn), t.stamped, t.confirmed}
}

// stampOnPostgres does it all in one statement, and so in one round trip.
func (t *lockedTable) stampOnPostgres(conn *gorm.DB, deleteArgs, stampArgs []any) (rows []row, counted bool, err error) {
	statement, args := t.sql(postgresStampSQL), slices.Concat(deleteArgs, stampArgs)
	if t.counting {
		statement += `, counted AS (` + fmt.Sprintf(countSQL, t.name, `(SELECT least(count(*), 1) FROM batch)`) + `)
			SELECT *, EXISTS (SELECT FROM counted) FROM batch`
		args = append(args, t.countArgs(conn)...)
	} else {
		statement += ` SELECT *, false FROM batch`
	}
	rows, err = readRows(conn.Raw(statement, args...), &counted)
	return rows, counted, err
}

func (t *lockedTable) stampOnSQLite(conn *gorm.DB, deleteArgs, stampArgs []any) (rows []row, counted bool, err error) {
	err = conn.Transaction(func(tx *gorm.DB) error {
		if err := tx.Exec(t.sql(deleteSQL), deleteArgs...).Error; err != nil {
			return err
		}
		if rows, err = readRows(tx.Raw(t.sql(sqliteStampSQL), stampArgs...)); err != nil || !t.counting {
			return err
		}
		count := tx.Raw(fmt.Sprintf(countSQL, t.name, strconv.Itoa(min(len(rows), 1))), t.countArgs(tx)...)
		return database.Each(count, func() { counted = true }, new(int64))
	})
	return rows, counted, err
}

// readRows scans any columns after the row's own into more.
func readRows(query *gorm.DB, more ...any) (rows []row, err error) {
	var r row
	err = database.Each(query, func() { rows = append(rows, r) }, append([]any{&r.id, &r.topic, &r.key, &r.value, &r.headers}, more...)...)
	return rows, err
}
