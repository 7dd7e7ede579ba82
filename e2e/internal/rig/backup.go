package rig

import (
	"database/sql"
	"strings"

	_ "github.com/jackc/pgx/v5/stdlib" // registers the pgx driver
	"github.com/libtnb/sqlite"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/testenv"
)

func (p *Pipeline) openDatabase() *sql.DB {
	p.t.Helper()
	driver, source := "pgx", p.Database
	if !testenv.RealDatabase() {
		driver, source = sqlite.DriverName, p.Database+"?_pragma=busy_timeout(60000)"
	}
	db, err := sql.Open(driver, source)
	require.NoError(p.t, err)
	return db
}

// SQL runs a statement on the pipeline's database, beside its services.
func (p *Pipeline) SQL(statement string) {
	p.t.Helper()
	db := p.openDatabase()
	defer db.Close()
	_, err := db.ExecContext(p.t.Context(), statement)
	require.NoError(p.t, err)
}

// DatabaseText is the values in all the pipeline's tables, for a search.
func (p *Pipeline) DatabaseText() string {
	p.t.Helper()
	db := p.openDatabase()
	defer db.Close()
	values := func(query string) (all []string) {
		rows, err := db.QueryContext(p.t.Context(), query)
		require.NoError(p.t, err)
		defer rows.Close()
		columns, err := rows.Columns()
		require.NoError(p.t, err)
		row := make([]any, len(columns))
		for i := range row {
			row[i] = new(sql.NullString)
		}
		for rows.Next() {
			require.NoError(p.t, rows.Scan(row...))
			for _, value := range row {
				all = append(all, value.(*sql.NullString).String)
			}
		}
		require.NoError(p.t, rows.Err())
		return all
	}
	tables := `SELECT name FROM sqlite_master WHERE type = 'table'`
	if testenv.RealDatabase() {
		tables = `SELECT tablename FROM pg_tables WHERE schemaname = current_schema()`
	}
	var all []string
	for _, table := range values(tables) {
		all = append(all, values(`SELECT * FROM `+table)...)
	}
	return strings.Join(all, "\n")
}

// Dump backs the pipeline's database up. The services may be running, during the restore too.
func (p *Pipeline) Dump() (restore func()) {
	p.t.Helper()
	return testenv.Dump(p.t, p.Database)
}

// Restart stops the three services, calls meanwhile, starts them again, and waits until they are ready.
func (p *Pipeline) Restart(meanwhile func()) {
	p.t.Helper()
	p.RestartUnready(meanwhile)
	p.AwaitReady()
}

// RestartUnready is Restart without the wait.
func (p *Pipeline) RestartUnready(meanwhile func()) {
	p.t.Helper()
	p.Stop()
	meanwhile()
	p.Order, p.Payment, p.Retry = p.Order.Again(), p.Payment.Again(), p.Retry.Again()
}

// Stop shuts the three services down.
func (p *Pipeline) Stop() {
	p.t.Helper()
	for _, process := range []*Process{p.Order, p.Payment, p.Retry} {
		process.Stop()
	}
}

// Rewind takes the group of a topic back to its first record. Its members must have been stopped.
func (p *Pipeline) Rewind(topic string) {
	p.t.Helper()
	starts, err := p.admin.ListStartOffsets(p.t.Context(), p.Kafka.Name(topic))
	require.NoError(p.t, err)
	testenv.Eventually(p.t, "the group of "+topic+" to be empty, and go back", func() bool {
		return p.admin.CommitAllOffsets(p.t.Context(), p.Group(topic), starts.Offsets()) == nil
	})
}
