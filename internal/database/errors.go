package database

import (
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"gorm.io/gorm"
)

// ErrBadRow is for a [Batcher]'s write function to wrap when it finds fault with
// an input itself. That input then fails alone.
var ErrBadRow = errors.New("bad row")

const insufficientPrivilege = "42501" // PostgreSQL's code

// SQLite's primary result codes.
const (
	codeBusy       = 5
	codeTooBig     = 18
	codeConstraint = 19
	codeMismatch   = 20
)

// Unavailable reports whether err is to be waited out. It is false only for nil,
// for a row that is [Refused], and for one that is not there. Anything unknown counts
// as an outage, since waiting loses nothing and giving up on a good row does.
func Unavailable(err error) bool {
	return err != nil && !Refused(err) && !errors.Is(err, gorm.ErrRecordNotFound) && !errors.Is(err, sql.ErrNoRows)
}

// Refused reports whether the database rejects this row, and would again: for a bad
// value, a constraint, a trigger or a row-level policy. Other rows may well be taken.
// Missing rights or tables, a full disk and a read-only server are outages instead.
func Refused(err error) bool {
	if errors.Is(err, ErrBadRow) {
		return true
	}
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return false
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return aboutARow(refusal)
	}
	code := sqliteCode(err)
	return code == codeTooBig || code == codeConstraint || code == codeMismatch
}

// aboutARow goes by the class of the error, which is the start of its SQLSTATE code.
func aboutARow(e *pgconn.PgError) bool {
	switch e.Code {
	case "2200H": // a sequence is used up
		return false
	case "54000": // a limit of the server
		return strings.HasPrefix(e.Message, "index row") || strings.HasPrefix(e.Message, "row is too big")
	case insufficientPrivilege: // also for a row-level policy
		return e.Routine == "ExecWithCheckOptions"
	}
	switch e.Code[:min(2, len(e.Code))] {
	case "21", "22", "23", "44": // a repeated row, a bad value, a constraint, a view's check
		return true
	case "09", "27", "P0": // a trigger
		return true
	case "08", "25", "40", "42", "53", "55", "57", "58": // outages, even if a trigger raises them
		return false
	}
	return e.Routine == "exec_stmt_raise" // a trigger with a code of its own
}

// hasCode reports whether PostgreSQL answered with one of these SQLSTATE codes.
func hasCode(err error, codes ...string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, refusal.Code)
}

// lostConflict reports whether the transaction was rolled back in favour of
// another one, and so can be run again at once.
func lostConflict(err error) bool {
	const serializationFailure, deadlock = "40001", "40P01"
	return hasCode(err, serializationFailure, deadlock)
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
