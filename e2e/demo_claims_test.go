package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

// without returns the settings that name none of these variables.
func without(settings []string, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(settings), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return slices.Contains(names, strings.TrimPrefix(name, "PAYONCE_"))
	})
}

func TestTheDemoRefusesADeploymentsParts(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, rig.QuickTakeover()...)
	// The mock would refuse this key, and so could not say that it is another account.
	shell := append(without(p.Env, "PROVIDER_URL"), "PAYONCE_PROVIDER_KEY=sk_live_of_the_deployment")
	requireRefusal(t, rig.Exec(t, shell, "demo"), "another process is charging")

	p.RequirePaidOnce(p.Place(check.Healthy))
	requireRefusal(t, rig.Exec(t, shell, "demo"), "this ledger belongs to another provider or account")

	p.Payment.Stop()
	waiting := p.Place(check.Healthy)
	requireRefusal(t, rig.Exec(t, without(shell, "DATABASE"), "demo"), "the orders of another ledger")
	p.Payment = p.Payment.Again()
	p.RequirePaidOnce(waiting)
}

func TestTheDemoLeavesALedgerOfTheFirstReleaseAsItIs(t *testing.T) {
	t.Parallel()
	p := rig.Parts(t)
	db, err := database.Open(t.Context(), database.Config{URL: p.Database})
	require.NoError(t, err)
	defer db.Close()
	first := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(first, "migrations"), os.DirFS("../services/payment/migrations")))
	files, err := filepath.Glob(filepath.Join(first, "migrations/*/*"))
	require.NoError(t, err)
	for _, file := range files {
		if !strings.HasPrefix(filepath.Base(file), "00001_") {
			require.NoError(t, os.Remove(file))
		}
	}
	require.NoError(t, db.Migrate(t.Context(), "payment", os.DirFS(first)))
	require.NoError(t, db.Exec(`INSERT INTO payments (order_id, customer_id, amount, currency, payment_method, received_at, intent_id)
		VALUES ('o1', 'c1', 1999, 'USD', 'pm_1', CURRENT_TIMESTAMP, 'pi_of_the_real_provider')`).Error)
	before, err := db.Migrator().GetTables()
	require.NoError(t, err)

	requireRefusal(t, rig.Exec(t, without(p.Env, "PROVIDER_URL"), "demo"), "this ledger belongs to another provider or account")

	after, err := db.Migrator().GetTables()
	require.NoError(t, err)
	assert.ElementsMatch(t, before, after)
	assert.Empty(t, rig.Get[[]string](t, p.Registry+"/subjects"))
	topics, err := p.Admin().ListTopics(t.Context())
	require.NoError(t, err)
	assert.False(t, topics.Has(p.Kafka.Name("orders")))
}

func TestASecondProcessIsKeptOutOfWhatTheFirstKeeps(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		command func(t *testing.T) []string
		says    string
	}{
		"a demo's folder":     {func(t *testing.T) []string { return []string{"demo", "--data", t.TempDir()} }, "another demo is using it"},
		"a demo's database":   {func(t *testing.T) []string { return []string{"demo", "--database", testenv.DatabaseURL(t)} }, "another demo is using this database"},
		"a mock's folder":     {func(t *testing.T) []string { return []string{"provider", "--provider-data", t.TempDir()} }, "another provider is using it"},
		"a registry's folder": {func(t *testing.T) []string { return []string{"registry", "--data", t.TempDir()} }, "another registry is using it"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first := rig.Exec(t, append(onBrokers(t), "PAYONCE_RATE=0"), c.command(t)...).AwaitReady()
			requireRefusal(t, first.Again(), c.says)
			first.Kill()
			first.Again().AwaitReady()
		})
	}
}

// onBrokers is the settings of a demo that is given brokers and no database.
func onBrokers(t *testing.T) []string {
	kafka := testenv.Kafka(t)
	return append(quickDemo(), "PAYONCE_BROKERS="+strings.Join(kafka.Brokers, ","), "PAYONCE_TOPIC_PREFIX="+kafka.Prefix)
}

func TestADemoWithATemporaryLedgerHasANameForAsLongAsItsTopics(t *testing.T) {
	t.Parallel()
	type intents struct {
		Data []struct{ Metadata struct{ Deployment string } }
	}
	mock := rig.Exec(t, nil, "provider", "--listen=127.0.0.1:0").URL()
	nameOf := func(settings []string) string {
		require.Zero(t, rig.Exec(t, settings, "demo", "--orders=1", "--provider-url="+mock).Wait())
		newest := rig.Call(t, http.MethodGet, mock+"/v1/payment_intents?limit=1", "", "Authorization: Bearer sk_test_any")
		return rig.Decode[intents](t, newest).Data[0].Metadata.Deployment
	}
	kept := onBrokers(t)
	name := nameOf(kept)
	assert.Regexp(t, `^demo-\w+$`, name)
	assert.Equal(t, name, nameOf(kept))
	assert.NotEqual(t, name, nameOf(quickDemo()))
}

func TestADemoWithAProviderOfOnesOwnSendsItNoOrdersUnasked(t *testing.T) {
	t.Parallel()
	binary := ownProviderBinary(t)
	unasked := startDemoOf(t, binary)
	asked := startDemoOf(t, binary, "--rate=5")
	// By now the first demo, which is the older, would have sent as many.
	testenv.Eventually(t, "sample orders that were asked for", func() bool {
		return len(rig.List[check.Order](t, asked+"/v1/orders?status=paid")) >= 3
	})

	button, err := rig.NewOrder(check.Healthy).Post(unasked + "/console/api/orders")
	require.NoError(t, err)
	assert.Equal(t, http.StatusMethodNotAllowed, button.Status, "the console has no playground")
	assert.Empty(t, rig.List[check.Order](t, unasked+"/v1/orders?limit=100"))
}
