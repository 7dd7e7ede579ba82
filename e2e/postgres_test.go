package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// partsOn is an empty pipeline whose processes use that database.
func partsOn(t *testing.T, database string, settings ...string) *rig.Pipeline {
	p := rig.Parts(t, append(settings, "PAYONCE_DATABASE="+database)...)
	p.Database = database
	return p
}

func setUpAndStart(t *testing.T, p *rig.Pipeline) {
	setup := p.Exec("setup")
	require.Zero(t, setup.Wait(), setup.Output())
	p.Order, p.Payment, p.Retry = p.Exec("order"), p.Exec("payment"), p.Exec("retry")
	p.AwaitReady()
}

func TestEveryTableTakesChangesUnderAPublication(t *testing.T) {
	t.Parallel()
	p := partsOn(t, testenv.NewDatabase(t, ""))
	p.SQL(`CREATE PUBLICATION cdc FOR ALL TABLES`)
	setUpAndStart(t, p)
	p.Exec("audit", "--serve", "--orders-url", p.Order.URL()).AwaitReady()

	// PostgreSQL refuses these for a table without a replica identity, whether or not a row matches.
	for _, table := range tablesOf(t, p.Database) {
		p.SQL(fmt.Sprintf(`UPDATE %s SET %s = DEFAULT WHERE false; DELETE FROM %[1]s WHERE false`, table.Name, table.FirstColumn))
	}
	p.RequirePaidOnce(p.PlaceMany(5, check.Healthy)...)
}

func TestColumnsAddedUnderRunningServicesCauseNoError(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	// With one connection, the second round is sure to meet the statements that the first prepared.
	p := rig.Start(t, "PAYONCE_DATABASE_CONNECTIONS=1")
	audit := p.Exec("audit", "--serve", "--orders-url", p.Order.URL()).AwaitReady()
	round := func() {
		p.RequirePaidOnce(p.Place(check.Healthy))
		for _, act := range []func(rig.Letter){p.Discard, p.Replay} {
			letter := p.AwaitLetter(p.Place(check.Broken))
			answer := rig.Call(t, http.MethodGet, p.Retry.URL()+"/v1/dead-letters/"+letter.ID, "")
			require.Equal(t, http.StatusOK, answer.Status, answer.Body)
			act(letter)
		}
	}
	round()
	for _, table := range tablesOf(t, p.Database) {
		p.SQL(`ALTER TABLE ` + table.Name + ` ADD COLUMN added_later text NOT NULL DEFAULT ''`)
	}
	round()
	for _, process := range []*rig.Process{p.Order, p.Payment, p.Retry, audit} {
		assert.NotContains(t, process.Output(), "SQLSTATE")
	}
}

type sqlTable struct{ Name, FirstColumn string }

func tablesOf(t *testing.T, database string) []sqlTable {
	conn, err := pgx.Connect(t.Context(), database)
	require.NoError(t, err)
	defer conn.Close(t.Context())
	rows, err := conn.Query(t.Context(), `SELECT relname, attname FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
		WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace AND attnum = 1`)
	require.NoError(t, err)
	tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[sqlTable])
	require.NoError(t, err)
	require.Contains(t, tables, sqlTable{"audit_findings", "order_id"})
	return tables
}

func TestADatabaseThatCannotWorkIsRefusedAtStart(t *testing.T) {
	t.Parallel()
	latin := testenv.NewDatabase(t, "ENCODING 'LATIN1' LOCALE 'C'")
	pooled := testenv.StartPgBouncer(t, testenv.NewDatabase(t, ""), "pool_mode = transaction").URL
	p := rig.Prepare(t)
	for database, want := range map[string]string{
		latin:  "ENCODING 'UTF8'",
		pooled: "pool_mode = session",
		pooled + "&default_query_exec_mode=simple_protocol": "pool_mode = session",
	} {
		for _, command := range []string{"setup", "order"} {
			process := p.Exec(command, "--database", database)
			assert.NotZero(t, process.Wait())
			assert.Contains(t, process.Output(), want)
		}
	}
}

func TestOrdersArePaidThroughASessionPoolerOnADatabaseWithOddDefaults(t *testing.T) {
	t.Parallel()
	database := testenv.NewDatabase(t, "LOCALE_PROVIDER icu ICU_LOCALE 'da'",
		"client_encoding = 'EUC_JP'", "DateStyle = 'German'", "TimeZone = 'Asia/Kathmandu'", "bytea_output = 'escape'",
		"standard_conforming_strings = off", "default_transaction_isolation = 'serializable'")
	pooler := testenv.StartPgBouncer(t, database, "pool_mode = session", "default_pool_size = 80")
	p := partsOn(t, pooler.URL+"&keepalives=1&tcp_user_timeout=9000")
	setUpAndStart(t, p)

	var orders []*rig.Order
	for _, mode := range []string{"cache_statement", "exec", "simple_protocol"} {
		p.Order = p.Exec("order", "--database", pooler.URL+"&default_query_exec_mode="+mode).AwaitReady()
		for range 5 {
			o := rig.NewOrder(check.Healthy)
			o.CustomerID += ` Zoë \' 🎁`
			orders = append(orders, p.Submit(o))
		}
	}
	p.RequirePaidOnce(orders...)
}
