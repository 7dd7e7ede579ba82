package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

func TestSIGTERMFinishesWhatIsInFlight(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, "PAYONCE_SHUTDOWN_GRACE=1m")
	p.Payment = p.Exec("payment")
	healthy, broken := rig.Foreign(check.Healthy), rig.Foreign(check.Broken)
	traps := []*rig.Trap{p.Trap(rig.Confirm, healthy), p.Trap(rig.Confirm, broken)}
	p.Write(0, healthy, broken)
	inFlight := []*rig.Request{traps[0].Wait(), traps[1].Wait()}

	url := p.Payment.URL()
	p.Payment.Terminate()
	testenv.Eventually(t, "the shutdown to begin", func() bool {
		answer, err := rig.Try(http.MethodGet, url+"/readyz", "")
		return err != nil || answer.Status != http.StatusOK
	})
	require.False(t, p.Payment.Exited())
	for _, confirm := range inFlight {
		confirm.Pass()
	}
	require.Zero(t, p.Payment.Wait())

	require.Len(t, p.Charges()[healthy.ID], 1)
	require.EqualValues(t, 2, p.Committed(rig.Orders)[0].At, "both records are finished")
	p.AwaitRecord(broken, rig.Retry0)

	// The result is in the outbox at least, and nothing is left to ask the provider.
	p.Payment.Again()
	p.RequirePaidOnce(healthy)
	require.Empty(t, p.Provider.Calls(rig.Retrieve))
}

func TestSIGTERMDoesNotWaitForARetryThatIsNotDue(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, "PAYONCE_RETRY_DELAYS=1h,1h", "PAYONCE_SHUTDOWN_GRACE=1h")
	o := p.Place(check.FlakyOnce)
	p.AwaitRecord(o, rig.Retry0)
	p.Retry.AwaitMetric(1, "payonce_consumer_lag")
	p.Retry.Stop()
	require.Len(t, p.Provider.Calls(rig.Confirm, o), 1)

	p.Exec("retry", "--retry-delays=1ms,1ms")
	p.RequirePaidOnce(o)
}
