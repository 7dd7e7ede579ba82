package e2e

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

func TestSetupCanBeRunAgainAndLosesNothing(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	paid, dead := p.Place(check.Healthy), p.Place(check.Broken)
	p.RequirePaidOnce(paid)
	letter := p.AwaitLetter(dead)

	again := p.Exec("setup")
	require.Zero(t, again.Wait(), again.Output())

	require.Equal(t, []int{1}, rig.Get[[]int](t, p.Registry+"/subjects/"+p.Kafka.Name("orders-value")+"/versions"))
	require.Equal(t, letter, p.AwaitLetter(dead))
	p.RequirePaidOnce(paid, p.Place(check.Healthy))
}

func TestADatabaseWhoseSequencesStartAgainGoesOnWorking(t *testing.T) {
	t.Parallel()
	if !testenv.RealDatabase() {
		t.Skip("SQLite has no sequences: set PAYONCE_TEST_DATABASE")
	}
	p := rig.Start(t)
	pauseAndResume := func() {
		for _, body := range []string{`{"paused":true,"by":"me","reason":"a move"}`, `{"paused":false,"by":"me","reason":"moved"}`} {
			answer := rig.Call(t, http.MethodPut, p.Retry.URL()+"/v1/charging", body, "Content-Type: application/json")
			require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		}
	}
	pauseAndResume()
	p.Discard(p.AwaitLetter(p.Place(check.Broken)))
	p.Order.Stop()
	p.Payment.Stop()
	p.Retry.Stop()

	db, err := database.Open(t.Context(), database.Config{URL: p.Database})
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.Exec(`SELECT setval(oid, 1, false) FROM pg_class WHERE relkind = 'S' AND relnamespace = current_schema()::regnamespace`).Error)

	p.Order, p.Payment, p.Retry = p.Order.Again(), p.Payment.Again(), p.Retry.Again()
	p.AwaitReady()
	pauseAndResume()
	dead := p.Place(check.Broken)
	p.Discard(p.AwaitLetter(dead))
	p.RequireFailedUncharged(dead)
}

func TestAWrongSettingGivesOneLineThatSaysWhatToFixAndHoldsNoPassword(t *testing.T) {
	t.Parallel()
	const password = "hunter2-hunter2"
	p := rig.Prepare(t)
	nowhere := rig.DeadEnd(t)

	for _, c := range []struct{ name, command, says string }{
		{"unreachable broker", "payment --brokers=" + nowhere + " --kafka-sasl=PLAIN --kafka-username=me --kafka-password=" + password, "--brokers"},
		{"unreachable registry", "order --registry=http://me:" + password + "@" + nowhere, "--registry"},
		{"unreachable database", "retry --database=postgres://me:" + password + "@" + nowhere + "/payonce", "--database"},
		{"unreachable database in setup", "setup --database=postgres://me@" + nowhere + "/payonce?password=" + password, "--database"},
		{"an unexpanded database", "order --database=${DATABASE_URL}", "was not expanded"},
		{"an unexpanded folder", "demo --data=$DATA", "was not expanded"},
		{"no brokers", "order --brokers=", "--brokers"},
		{"a URL for a broker", "order --brokers=kafka://me:" + password + "@" + nowhere, "--brokers"},
		{"a malformed database URL", "order --database=postgres://me:" + password + "@" + nowhere + ":x/%zz", "--database"},
		{"a malformed registry URL", "order --registry=http://me:" + password + "@" + nowhere + "/%zz", "--registry"},
		{"a provider URL that is not HTTP", "payment --provider-url=ftp://me:" + password + "@" + nowhere, "--provider-url"},
		{"a delay without a unit", "retry --retry-delays=10,60", "--retry-delays"},
		{"an unknown consumer", "retry --consumers=retry-7", "--consumers"},
		{"an unknown flag", "payment --borkers=x", "--brokers"},
		{"no partitions", "setup --partitions=0", "--partitions"},
		{"a port in use", "order --listen=" + nowhere, "--listen"},
		{"topics that were never set up", "payment --topic-prefix=never.", "payonce setup"},
		{"more retry topics than were set up", "retry --retry-delays=1s,1s,1s", "payonce setup"},
	} {
		t.Run(c.name, func(t *testing.T) {
			process := p.For(t).Exec(strings.Fields(c.command)...)
			requireRefusal(t, process, c.says)
			require.NotContains(t, process.Output(), password)
		})
	}
	t.Run("tables that were never set up", func(t *testing.T) {
		requireRefusal(t, p.For(t).Exec("order", "--database="+filepath.Join(t.TempDir(), "empty.db")), "payonce setup")
	})
}

func requireRefusal(t *testing.T, process *rig.Process, says string) {
	t.Helper()
	require.Positive(t, process.Wait(), "exit status")
	require.Regexp(t, `\Apayonce: [^\n]+\n\z`, process.Output(), "exactly one line")
	require.Contains(t, process.Output(), says)
}
