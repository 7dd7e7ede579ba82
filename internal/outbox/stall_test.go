package outbox

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"example.com/payonce/internal/backoff"
	"example.com/payonce/internal/testenv"
)

func TestARelayThatWasStuckLeavesTheLockToAStandby(t *testing.T) {
	t.Parallel()
	const standbyLooksEvery = time.Second
	w := newWorld(t)
	r := w.newRelay(w.config())
	var failed time.Time
	var pause atomic.Int64
	r.fence = func(ctx context.Context) (transactor, error) {
		if failed.IsZero() {
			_ = backoff.Sleep(ctx, standbyLooksEvery)
			failed = time.Now()
		} else {
			pause.CompareAndSwap(0, int64(time.Since(failed)))
		}
		return nil, io.ErrUnexpectedEOF
	}
	w.background(r.run)

	testenv.Eventually(t, "a second term", func() bool { return pause.Load() != 0 })
	assert.Greater(t, time.Duration(pause.Load()), standbyLooksEvery)
}
