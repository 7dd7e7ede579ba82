package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// A demo pairs lasting parts with temporary ones. It expects to lose the temporary ones, so that raises no alarm.
func TestEachDemoStartsAgainAfterAStopAndAfterAKill(t *testing.T) {
	t.Parallel()
	folder := func(t *testing.T) []string { return []string{"PAYONCE_DATA=" + t.TempDir()} }
	database := func(t *testing.T) []string { return []string{"PAYONCE_DATABASE=" + testenv.DatabaseURL(t)} }
	provider := func(t *testing.T) []string {
		return []string{"PAYONCE_PROVIDER_URL=" + rig.Exec(t, nil, "provider", "--listen=127.0.0.1:0").URL()}
	}
	type part = func(*testing.T) []string
	for name, lasting := range map[string][]part{
		"--data":                    {folder},
		"--data --database":         {folder, database},
		"--data --brokers":          {folder, onBrokers},
		"--database":                {database},
		"--database --provider-url": {database, provider},
		"--brokers":                 {onBrokers},
		"--brokers --database":      {onBrokers, database},
		"every part":                {func(t *testing.T) []string { return rig.Parts(t).Env }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			settings := quickDemo()
			for _, part := range lasting {
				settings = append(settings, part(t)...)
			}
			require.Zero(t, rig.Exec(t, settings, "demo", "--orders=5").Wait())
			for _, end := range []func(*rig.Process){(*rig.Process).Kill, (*rig.Process).Stop} {
				demo := rig.Exec(t, settings, "demo", "--rate=50").AwaitReady()
				answer, err := rig.NewOrder(check.Healthy).Post(demo.URL())
				require.NoError(t, err)
				require.Contains(t, answer.Header, "Location", answer.Body)
				testenv.Eventually(t, "an order to be paid", func() bool {
					return rig.Get[check.Order](t, demo.URL()+answer.Header.Get("Location")).Status == "paid"
				})
				require.Zero(t, demo.Metric("payonce_state_lost"))
				end(demo)
			}
		})
	}
}
