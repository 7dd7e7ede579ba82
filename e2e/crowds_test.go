package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// The same cases run at full size in e2e/limits.

func TestCopiesOfAFailingOrderShareItsAttemptsAndItsLetter(t *testing.T) {
	t.Parallel()
	const copies = 50
	p := rig.Prepare(t)
	p.Exec("payment")
	p.Retry = p.Exec("retry")
	broken, behind := rig.Foreign(check.Broken), rig.Foreign(check.Healthy)
	p.Write(0, append(slices.Repeat([]*rig.Order{broken}, copies), behind)...)
	p.RequirePaidOnce(behind)
	p.AwaitConsumed(rig.Orders, rig.Retry0, rig.Retry1, rig.DLQ)
	require.Len(t, p.Read(rig.DLQ), copies)
	require.Len(t, p.Provider.Calls(rig.Confirm, broken), 3)

	p.Provider.SetFaults(`{"healed": true}`)
	p.Replay(p.AwaitLetter(broken))
	p.RequirePaidOnce(broken)
}

func TestReplaysThatWaitForTheirShareLeaveRoomForLiveRetries(t *testing.T) {
	t.Parallel()
	const letters, places = 10, 8
	p := rig.Prepare(t, fmt.Sprint("PAYONCE_MAX_IN_FLIGHT=", places))
	p.Exec("payment")
	p.Retry = p.Exec("retry").AwaitReady()
	replayed := foreignOrders(letters, check.Broken)
	p.Write(0, replayed...)
	testenv.Eventually(t, "the dead letters", func() bool { return len(p.Letters("")) == letters })

	// At this share one replay takes minutes.
	p.Retry.Stop()
	p.Retry = p.Exec("retry", "--provider-rate=20", "--provider-replay-share=0.001").AwaitReady()
	answer := rig.Call(t, http.MethodPost, p.Retry.URL()+"/v1/dead-letters/replay", `{"all":true,"rate":10000}`)
	require.Equal(t, http.StatusAccepted, answer.Status, answer.Body)
	testenv.Eventually(t, "the replays are on their topic", func() bool { return len(p.Read(rig.Retry0)) >= 2*letters })
	live := foreignOrders(4, check.FlakyOnce)
	p.Write(0, live...)
	p.RequirePaidOnce(live...)

	// Those that were sent back need no operator.
	require.NotEmpty(t, p.Letters("state=all&cause=replay_deferred"))
	p.Provider.SetFaults(`{"healed": true}`)
	p.Retry.Stop()
	p.Retry = p.Exec("retry")
	p.RequirePaidOnce(replayed...)
}
