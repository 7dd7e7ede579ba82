package e2e

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// Neither a loss nor `payonce recover` charges an order that waits for an operator, or that one has given up.

func TestALetterThatIsPutBackHoldsItsReplayedOrder(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	o := p.Place(check.Broken)
	letter := p.AwaitLetter(o)
	trap := p.Trap(rig.Retrieve, o)
	p.Replay(letter)
	call := trap.Wait()
	restore := p.Dump()
	call.Pass()
	p.AwaitLetter(o)
	p.RequirePaidOnce(p.Place(check.Healthy))

	p.RestartUnready(restore)
	p.Retry.AwaitAlarm("database_restored")
	require.Equal(t, rig.IDs(o), p.Recover()["letter_restored"])
	p.Provider.SetFaults(`{"healed": true}`)
	p.Restart(func() { p.Rewind(rig.Orders) })
	p.AwaitConsumed(rig.Orders, rig.Retry0, rig.Retry1)
	require.Empty(t, p.Charges()[o.ID])
}

func TestAReplayThatARestoreForgotCanBeMadeAgain(t *testing.T) {
	t.Parallel()
	p := startAudited(t)
	o := p.Place(check.Broken)
	letter := p.AwaitLetter(o)
	restore := p.Dump()
	p.Replay(letter)
	p.AwaitLetter(o)
	p.RequirePaidOnce(p.Place(check.Healthy))
	p.Restart(func() {}) // every service has now seen the count that the restore takes back

	restore()
	// The audit makes its tables as it starts, and pg_restore cannot drop a schema with tables that its dump lacks.
	auditor := p.Exec("audit", "--serve", "--orders-url", p.Order.URL(), "--retry-url", p.Retry.URL())
	early := rig.Call(t, http.MethodPost, p.Retry.URL()+"/v1/dead-letters/"+letter.ID+"/replay", `{}`)
	require.Equal(t, http.StatusServiceUnavailable, early.Status)
	require.Contains(t, early.Body, "payonce recover")
	// The consumer of the letters has stored the second one, whether or not it has committed that yet.
	require.Equal(t, rig.IDs(o), p.Recover()["letter_restored"])
	p.Provider.SetFaults(`{"healed": true}`)
	p.Replay(letter)
	p.RequirePaidOnce(o)
	awaitAudit(t, auditor)
}

func TestRecoverChargesNoOrderThatWasDiscardedOrSkippedUnread(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	id := p.RegisterSchema(withFirstField(orderSchema, `{"name":"test_note","type":"string","default":""}`))
	var readable atomic.Bool
	p.GuardRegistry(func(r *http.Request) bool { return !readable.Load() && r.URL.Path == fmt.Sprint("/schemas/ids/", id) })
	p.Order, p.Payment, p.Retry = p.Exec("order"), p.Exec("payment"), p.Exec("retry")
	p.AwaitReady()
	discarded, skipped := rig.Foreign(check.Healthy), rig.Foreign(check.Healthy)
	p.Produce(&kgo.Record{
		Topic: p.Kafka.Name(rig.Orders), Key: []byte(discarded.ID), Value: rig.Avro(id, append([]any{"note"}, discarded.Fields()...)...),
	})
	p.Discard(p.AwaitLetter(discarded))
	readable.Store(true)
	p.Restart(func() {
		p.Write(0, skipped)
		ends, err := p.Admin().ListEndOffsets(t.Context(), p.Kafka.Name(rig.Orders))
		require.NoError(t, err)
		testenv.Eventually(t, "the group to be moved", func() bool {
			return p.Admin().CommitAllOffsets(t.Context(), p.Kafka.Name("payment"), ends.Offsets()) == nil
		})
	})
	require.Equal(t, rig.Changes{"needs_person": rig.IDs(skipped)}, p.RunRecover(1))
}
