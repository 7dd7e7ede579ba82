package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// e2e/limits has the same at full size.
func TestABulkReplayFeelsItsWay(t *testing.T) {
	t.Parallel()
	const letters = 60
	p := rig.Prepare(t)
	p.Exec("payment")
	p.Retry = p.Exec("retry").AwaitReady()
	orders := foreignOrders(letters, check.Broken)
	p.Write(0, orders...)
	testenv.Eventually(t, "the dead letters", func() bool { return len(p.Letters("")) == letters })

	j := p.AwaitJob(p.ReplayAll(), rig.Job.Ended)
	require.Equal(t, "stopped", j.State)
	require.LessOrEqual(t, j.Done, 50)
	require.Equal(t, j.Done, j.CameBack)
	require.Len(t, p.Letters("from_job="+j.ID), j.CameBack)
	require.Equal(t, 3*letters+2*j.Done, len(p.Provider.Calls(rig.Confirm)), "a replay has an attempt on each retry topic")
	require.Equal(t, "fails_order", rig.Get[map[string]any](t, p.Retry.URL()+"/v1/dead-letters/"+p.AwaitLetter(orders[0]).ID)["on_discard"])

	t.Log("In an outage no replay comes back. The job waits, and goes on by itself.")
	p.Provider.SetFaults(`{"healed": true, "confirm_outage": true}`)
	// Until a replay has called the provider, the note can only say that they wait for their turn.
	j = p.AwaitJob(p.ReplayAll(), func(j rig.Job) bool { return strings.Contains(j.Note, "does not answer") })
	require.LessOrEqual(t, j.Done, 50)
	require.Equal(t, j.Done, j.Waiting)
	p.Provider.SetFaults(`{"healed": true}`)
	j = p.AwaitJob(j, rig.Job.Ended)
	require.Equal(t, rig.Job{ID: j.ID, State: "done", Done: letters, Paid: letters}, j)
	p.RequirePaidOnce(orders...)
}
