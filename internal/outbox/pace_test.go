package outbox

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestARelayLetsEventsCollectOnlyWhileThereAreMany(t *testing.T) {
	t.Parallel()
	var p pace
	now := time.Unix(1e9, 0)
	// period is from the start of one batch to the next, after three seconds of such batches.
	period := func(perSecond int, took time.Duration) (period time.Duration) {
		for range 30 {
			now = now.Add(100 * time.Millisecond)
			p.events.Add(now, perSecond/10)
			period = took + p.rest(took)
		}
		return period
	}
	assert.Equal(t, lightPace, period(50, time.Millisecond))
	assert.Equal(t, busyPace, period(250, time.Millisecond))
	assert.Equal(t, lightPace, period(50, time.Millisecond))
	assert.Equal(t, maxPace, period(250, 300*time.Millisecond))
}
