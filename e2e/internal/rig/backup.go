package rig

import (
	"database/sql"

	_ "github.com/jackc/pgx/v5/stdlib" // registers the pgx driver
	"github.com/libtnb/sqlite"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/testenv"
)

// SQL runs a statement on the pipeline's database, beside its services.
func (p *Pipeline) SQL(statement string) {
	p.t.Helper()
	driver, source := "pgx", p.Database
	if !testenv.RealDatabase() {
		driver, source = sqlite.DriverName, p.Database+"?_pragma=busy_timeout(60000)"
	}
	db, err := sql.Open(driver, source)
	require.NoError(p.t, err)
	defer db.Close()
	_, err = db.ExecContext(p.t.Context(), statement)
	require.NoError(p.t, err)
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
