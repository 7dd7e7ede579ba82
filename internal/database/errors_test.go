package database_test

import (
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

func TestARowThatATriggerRefusesFailsAlone(t *testing.T) {
	t.Parallel()
	q := newQueue(t, database.BatcherOptions[account]{OneStatement: true}, store) // which leaves SQLite free for the trigger
	trigger := `CREATE TRIGGER picky BEFORE INSERT ON accounts WHEN new.balance > 1 BEGIN SELECT RAISE(ABORT, 'not this one'); END`
	if q.db.Postgres() {
		trigger = `CREATE FUNCTION picky() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
				IF new.balance = 2 THEN RAISE 'not this one'; END IF;
				IF new.balance = 3 THEN RAISE 'not this one' USING ERRCODE = 'AC001'; END IF;
				ASSERT new.balance <> 4, 'not this one';
				RETURN new;
			END $$;
			CREATE TRIGGER picky BEFORE INSERT ON accounts FOR EACH ROW EXECUTE FUNCTION picky()`
	}
	require.NoError(t, q.db.Exec(trigger).Error)
	q.add(t.Context(), account{"a", 1}, account{"b", 2}, account{"c", 3}, account{"d", 4}, account{"e", 1})

	errs := q.finish()
	assert.Len(t, errs, 3)
	for _, err := range errs {
		require.ErrorContains(t, err, "not this one")
		assert.True(t, database.Refused(err), err)
	}
	assert.Equal(t, map[string]int64{"a": 1, "e": 1}, balances(t, q.db))
}

func TestAnOutageIsNoRefusal(t *testing.T) {
	t.Parallel()
	for name, err := range map[string]error{
		"no error":         nil,
		"no such row":      gorm.ErrRecordNotFound,
		"missing rights":   &pgconn.PgError{Code: "42501", Routine: "aclcheck_error"},
		"missing table":    &pgconn.PgError{Code: "42P01"},
		"read-only":        &pgconn.PgError{Code: "25006"},
		"disk full":        &pgconn.PgError{Code: "53100"},
		"sequence used up": &pgconn.PgError{Code: "2200H"},
		"wraparound":       &pgconn.PgError{Code: "54000", Message: `not accepting commands to avoid wraparound data loss in database "growth"`},
		"a trigger's":      &pgconn.PgError{Code: "55000", Routine: "exec_stmt_raise"},
	} {
		assert.False(t, database.Refused(err), name)
	}
}
