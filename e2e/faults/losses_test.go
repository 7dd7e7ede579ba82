package faults

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
)

// TestLosses takes the databases and Kafka back in time under load, and runs `payonce recover` at each alarm.
func TestLosses(t *testing.T) {
	skipUnlessAsked(t)
	if *partsFlag != "real" {
		t.Skip("needs a standby, and a broker with a disk to wipe: run with -parts real")
	}
	ctx, dir := begin(t), folder(t, "losses")
	p := startOnLoneBroker(ctx, t, dir, 4, ownOrderDatabase)

	r := p.run(ctx, trial{seed: *seedFlag, rate: 50, troubled: 0.3, operations: usualOperations, instead: func(ctx context.Context) []incident {
		return p.sufferLosses(ctx, *seedFlag, *lossesFlag)
	}})
	assert.Equal(t, *lossesFlag, r.happened(""), "losses")
	requireSound(t, r, dir)
}

// restoreAfterAnOrder is an operator who runs `payonce recover` only when a service asks for it.
func restoreAfterAnOrder(ctx context.Context, p *pipeline) string {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p.stateLost = true
	p.awaitIdle(ctx)
	restore, err := restoreOf("payment")(ctx, p)
	require.NoError(p.t, err)
	id := p.place(ctx, check.Healthy)
	require.NoError(p.t, p.awaitEnd(ctx, id))
	for _, service := range p.allInstances() {
		service.stop()
	}
	require.NoError(p.t, restore())

	// A service compares the stores before it listens.
	for _, service := range p.allInstances() {
		service.start()
		for call(ctx, http.MethodGet, service.url()+"/healthz", nil, nil) != nil {
			require.True(p.t, sleep(ctx, 50*time.Millisecond), "%s did not start", service.name)
		}
	}
	brief, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if p.awaitAlarm(brief) {
		require.NoError(p.t, p.recover(ctx))
	}
	return id
}
