package database

import (
	"database/sql"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"gorm.io/gorm"
)

// ErrBadRow is for a [Group]'s write function to wrap when it finds fault with
// an input itself. That input then fails alone.
var ErrBadRow = errors.New("bad row")

// SQLite's primary result codes.
const (
	codeBusy       = 5
	codeTooBig     = 18
	codeConstraint = 19
	codeMismatch   = 20
)

// Unavailable reports whether err is to be waited out. It is false only for nil
// and for an error that is plainly about a row: a value or a constraint was
// refused, or the row is not there. Anything unknown counts as an outage, since
// waiting loses nothing and giving up on a good row does.
func Unavailable(err error) bool {
	if err == nil || errors.Is(err, ErrBadRow) || errors.Is(err, gorm.ErrRecordNotFound) || errors.Is(err, sql.ErrNoRows) {
		return false
	}
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return true
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		const repeatedRow, badValue, constraint, valueTooLarge = "21", "22", "23", "54000"
		code := refusal.Code
		return !strings.HasPrefix(code, repeatedRow) && !strings.HasPrefix(code, badValue) &&
			!strings.HasPrefix(code, constraint) && (code != valueTooLarge || !strings.Contains(refusal.Message, "row"))
	}
	code := sqliteCode(err)
	return code != codeTooBig && code != codeConstraint && code != codeMismatch
}

// lostConflict reports whether the transaction was rolled back in favour of
// another one, and so can be run again at once.
func lostConflict(err error) bool {
	const serializationFailure, deadlock = "40001", "40P01"
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (refusal.Code == serializationFailure || refusal.Code == deadlock)
}

func sqliteBusy(err error) bool { return sqliteCode(err) == codeBusy }

func sqliteCode(err error) int {
	var coded interface{ Code() int }
	if !errors.As(err, &coded) {
		return 0
	}
	return coded.Code() & 0xff
}

// oneLine shortens a driver's error, which has a line per address tried, to
// its last line.
type oneLine struct{ error }

func (e oneLine) Error() string {
	text := strings.TrimSpace(e.error.Error())
	return strings.TrimSpace(text[strings.LastIndexByte(text, '\n')+1:])
}

func (e oneLine) Unwrap() error { return e.error }
