package testenv

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// Primary is a PostgreSQL server of one test's own, which can be made to wait for a
// synchronous standby that never comes.
type Primary struct {
	t   *testing.T
	url string
}

// StartPrimary starts one, and has DatabaseURL use it. So the test cannot be parallel.
func StartPrimary(t *testing.T) *Primary {
	t.Helper()
	NeedPostgres(t)
	// Not t.TempDir: under root, PostgreSQL runs as another user, who must be able to get in.
	dir, err := os.MkdirTemp("", "payonce-primary-")
	require.NoError(t, err)
	var port int
	parts := func(args ...string) error {
		return RunParts(append(os.Environ(), "PARTS_DIR="+dir, fmt.Sprint("PARTS_POSTGRES_PORT=", port)), args...)
	}
	t.Cleanup(func() { require.NoError(t, parts("clean")) })

	for range 5 { // the port may be taken
		port = 32000 + rand.N(700)
		if err = parts("start", "postgres"); err == nil {
			break
		}
		require.NoError(t, parts("clean"))
	}
	if err != nil && strings.Contains(err.Error(), "no PostgreSQL server found") && os.Getenv("PAYONCE_TEST_REQUIRE_REAL") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
	p := &Primary{t, fmt.Sprintf("postgres://payonce@127.0.0.1:%d/payonce?sslmode=disable", port)}
	t.Setenv("PAYONCE_TEST_DATABASE", p.url)
	return p
}

// RequireRepeatWaits cuts write off while its commit waits for the standby, which leaves
// its rows visible, and repeats it. The repeat must wait for the standby too.
// Connections that were idle meanwhile are dead afterwards.
func (p *Primary) RequireRepeatWaits(write func() error) {
	t := p.t
	t.Helper()
	admin := p.connect()
	run := func(statement string) {
		_, err := admin.Exec(t.Context(), statement)
		require.NoError(t, err)
	}
	expectStandby := func(name string) {
		run("ALTER SYSTEM SET synchronous_standby_names = '" + name + "'")
		run("SELECT pg_reload_conf()")
	}
	var repeating sync.WaitGroup
	defer repeating.Wait()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	defer expectStandby("")
	repeat := func(write func() error, untilFails bool) <-chan struct{} {
		done := make(chan struct{})
		repeating.Go(func() {
			defer close(done)
			for (write() == nil) == untilFails && ctx.Err() == nil {
				time.Sleep(10 * time.Millisecond)
			}
		})
		return done
	}
	awaitCommit := func(what string, done <-chan struct{}) {
		Eventually(t, what+" to wait for the standby", func() (waits bool) {
			select {
			case <-done:
				t.Fatal(what, "did not wait for the standby")
			default:
			}
			require.NoError(t, admin.QueryRow(ctx, `SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'`).Scan(&waits))
			return waits
		})
	}
	cutOff := func() {
		run(`SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`)
	}

	// The setting takes effect some time after the reload, which a commit that waits shows.
	expectStandby("absent")
	probe := p.connect()
	awaitCommit("a probe", repeat(func() error {
		_, err := probe.Exec(ctx, `SELECT pg_logical_emit_message(true, 'probe', '')`)
		return err
	}, true))
	cutOff()

	done := repeat(write, false)
	awaitCommit("the write", done)
	cutOff()
	awaitCommit("its repeat", done)
	expectStandby("")
	Eventually(t, "the repeat to succeed", func() bool {
		select {
		case <-done:
			return true
		default:
			return false
		}
	})
}

func (p *Primary) connect() *pgx.Conn {
	conn, err := pgx.Connect(p.t.Context(), p.url)
	require.NoError(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}
