package faults

import (
	"context"
	"sync"
)

// forgotten is the state of an order whose client has sent it again after a loss, and got another.
const forgotten = "forgotten"

func hasEnded(state string) bool { return state == "paid" || state == "failed" || state == forgotten }

// board has each order's newest phase or result, as the witness sees them. Clients wait here, so that they need not poll.
// They cannot rely on the shop's webhooks, since the shop is down for much of a run.
type board struct {
	mu      sync.Mutex
	states  map[string]string
	changed map[string]chan struct{} // closed at the order's next state
}

func (b *board) post(orderID, state string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.states == nil {
		b.states = map[string]string{}
	}
	if !hasEnded(b.states[orderID]) {
		b.states[orderID] = state
	}
	if changed := b.changed[orderID]; changed != nil {
		close(changed)
		delete(b.changed, orderID)
	}
}

// await returns the order's state once it is the wanted one, or the order or ctx has ended.
func (b *board) await(ctx context.Context, orderID, want string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed == nil {
		b.changed = map[string]chan struct{}{}
	}
	for state := b.states[orderID]; state != want && !hasEnded(state) && ctx.Err() == nil; state = b.states[orderID] {
		if b.changed[orderID] == nil {
			b.changed[orderID] = make(chan struct{})
		}
		changed := b.changed[orderID]
		b.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		b.mu.Lock()
	}
	return b.states[orderID]
}
