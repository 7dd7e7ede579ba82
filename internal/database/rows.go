package database

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

// A Column is one column of [Rows]. Its name goes into the SQL as it is, so it
// is a constant and never a user's text.
type Column[T any] struct {
	name         string
	postgresType string
	one          func(T) any
	all          func([]T) any
}

// Text is a text column. PostgreSQL refuses NUL and invalid UTF-8.
func Text[T any](name string, get func(T) string) Column[T] { return column(name, "text", get) }

// Int64 is a bigint column.
func Int64[T any](name string, get func(T) int64) Column[T] { return column(name, "bigint", get) }

// Bool is a boolean column.
func Bool[T any](name string, get func(T) bool) Column[T] { return column(name, "boolean", get) }

// Bytes is a bytea or BLOB column. Nil is NULL; empty stays empty.
// Read it into a [Blob] where that difference matters.
func Bytes[T any](name string, get func(T) []byte) Column[T] { return column(name, "bytea", get) }

// Time is a timestamptz column, or on SQLite a TIMESTAMP. It keeps microseconds.
func Time[T any](name string, get func(T) time.Time) Column[T] {
	return column(name, "timestamptz", func(item T) time.Time { return storedTime(get(item)) })
}

// A Blob is bytes to scan into. With a plain []byte, SQLite's driver reads
// an empty value as nil, like NULL.
type Blob []byte

// Scan implements sql.Scanner.
func (b *Blob) Scan(src any) error {
	switch src := src.(type) {
	case nil:
		*b = nil
	case []byte:
		*b = append(Blob{}, src...)
	default:
		return fmt.Errorf("cannot read %T as bytes", src)
	}
	return nil
}

func storedTime(t time.Time) time.Time { return t.UTC().Truncate(time.Microsecond) }

func column[T, V any](name, postgresType string, get func(T) V) Column[T] {
	return Column[T]{
		name:         name,
		postgresType: postgresType,
		one:          func(item T) any { return get(item) },
		all: func(items []T) any {
			values := make([]V, len(items))
			for i, item := range items {
				values[i] = get(item)
			}
			return values
		},
	}
}

// Rows makes a table of items, in their order, to pass to Raw or Exec for the
// placeholder in "FROM ? AS name". On PostgreSQL it is an array per column, so
// the statement is prepared once for any number of rows. On SQLite it is a list
// of at most 32,766 values.
func Rows[T any](items []T, columns ...Column[T]) clause.Expression {
	return rows[T]{items, columns}
}

type rows[T any] struct {
	items   []T
	columns []Column[T]
}

// Build implements clause.Expression.
func (r rows[T]) Build(builder clause.Builder) {
	stmt, ok := builder.(*gorm.Statement)
	switch {
	case !ok:
		_ = builder.AddError(errors.New("database.Rows works only as an argument of a GORM statement"))
	case stmt.Name() == "postgres":
		r.unnest(stmt)
	default:
		r.values(stmt)
	}
}

// unnest writes (SELECT unnest($1::text[]) AS id, ...). With unnest in a FROM clause, PostgreSQL would first
// copy each array into a temporary table. It binds the arrays itself, since GORM would spread a slice over many placeholders.
func (r rows[T]) unnest(stmt *gorm.Statement) {
	columns := make([]string, len(r.columns))
	for i, c := range r.columns {
		stmt.Vars = append(stmt.Vars, c.all(r.items))
		columns[i] = "unnest($" + strconv.Itoa(len(stmt.Vars)) + "::" + c.postgresType + `[]) AS "` + c.name + `"`
	}
	stmt.SQL.WriteString("(SELECT " + strings.Join(columns, ", ") + ")")
}

// values writes (SELECT column1 AS id, ... FROM (VALUES (?, ...), ...)).
func (r rows[T]) values(stmt *gorm.Statement) {
	names := make([]string, len(r.columns))
	for i, c := range r.columns {
		names[i] = "column" + strconv.Itoa(i+1) + ` AS "` + c.name + `"`
	}
	stmt.SQL.WriteString("(SELECT " + strings.Join(names, ", ") + " FROM (VALUES ")
	if len(r.items) == 0 {
		stmt.SQL.WriteString("(" + repeat("NULL", len(r.columns)) + ")) WHERE false)")
		return
	}
	stmt.SQL.WriteString(repeat("("+repeat("?", len(r.columns))+")", len(r.items)) + "))")
	for _, item := range r.items {
		for _, c := range r.columns {
			stmt.Vars = append(stmt.Vars, c.one(item))
		}
	}
}

func repeat(s string, n int) string { return strings.TrimSuffix(strings.Repeat(s+",", n), ",") }

// ColumnsOf lists the columns of a GORM model, for the placeholder in "RETURNING ?". Use it in
// place of *, with which a prepared statement fails once its table has gained a column.
func ColumnsOf(model any) clause.Expression { return columnsOf{model} }

type columnsOf struct{ model any }

// Build implements clause.Expression.
func (c columnsOf) Build(builder clause.Builder) {
	stmt, ok := builder.(*gorm.Statement)
	if !ok {
		_ = builder.AddError(errors.New("database.ColumnsOf works only as an argument of a GORM statement"))
		return
	}
	parsed := gorm.Statement{DB: stmt.DB}
	if err := parsed.Parse(c.model); err != nil {
		_ = builder.AddError(err)
		return
	}
	stmt.SQL.WriteString(`"` + strings.Join(parsed.Schema.DBNames, `", "`) + `"`)
}

// Each runs a query and calls fn for every row, after scanning it into dest.
// GORM's own Scan prints all the query's arguments for a log, even one that is off.
func Each(query *gorm.DB, fn func(), dest ...any) error {
	result, err := query.Rows()
	if err != nil {
		return err
	}
	defer func() { _ = result.Close() }()
	for result.Next() {
		if err := result.Scan(dest...); err != nil {
			return err
		}
		fn()
	}
	return result.Err()
}
