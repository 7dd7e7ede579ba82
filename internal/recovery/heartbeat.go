package recovery

import (
	"context"
	"time"

	"example.com/payonce/internal/backoff"
)

// A write that no batch has followed after awaitBatch gets a heartbeat. They are at least heartbeatEvery apart.
const (
	awaitBatch     = 100 * time.Millisecond
	heartbeatEvery = 500 * time.Millisecond
)

// Wrote says that the service has committed something that adds no event to its outbox. A heartbeat
// then moves the count, so that a restore which loses only that write is noticed too. It never blocks.
func (m *Monitor) Wrote() {
	select {
	case m.wrote <- struct{}{}:
	default:
	}
}

// beat answers Wrote. Under load the relay's own batches move the count, and it adds nothing.
func (m *Monitor) beat(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-m.wrote:
		case <-ctx.Done():
			continue
		}
		if err := m.beatUnlessCounted(ctx); err != nil {
			m.Wrote()
		}
		_ = backoff.Sleep(ctx, heartbeatEvery) // the loop's condition looks at ctx
	}
	if len(m.wrote) > 0 && m.Err() == nil {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = m.store.addHeartbeat(last) // a database that is away must not hold up the shutdown
	}
}

func (m *Monitor) beatUnlessCounted(ctx context.Context) error {
	before, err := m.store.Outbox.Count(ctx)
	if err == nil {
		err = backoff.Sleep(ctx, awaitBatch)
	}
	if err != nil {
		return err
	}
	after, err := m.store.Outbox.Count(ctx)
	if err != nil || after.Stamped > before.Stamped || m.Err() != nil {
		return err
	}
	return m.store.addHeartbeat(ctx)
}
