package payment

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"
)

// A producer can send one order thousands of times. Its copies share the order's attempts:
// the ledger notes which topics have had theirs, and a copy on such a topic moves on without
// a call to the provider. No copy is dropped, because a crash or an aborted transaction may
// have undone the first one's hop. They all end in the order's one dead letter.

// spentError sends a copy to the next topic.
type spentError struct{ last storyEntry }

func (e *spentError) Error() string {
	return "another record of this order has had this attempt, which ended with: " + e.last.Answer
}

// spentAttempts is how far along the chain of topics an order has failed since it was last held.
type spentAttempts struct {
	Replays int `json:"replays,omitempty"` // of the record that made the attempts
	Topics  int `json:"topics,omitempty"`
}

func (s spentAttempts) covers(other spentAttempts) bool {
	return other.Topics > 0 && other.Topics <= s.Topics && other.Replays <= s.Replays
}

func (s spentAttempts) and(other spentAttempts) spentAttempts {
	if other.Replays > s.Replays {
		return other
	}
	return spentAttempts{Replays: s.Replays, Topics: max(s.Topics, other.Topics)}
}

// spent is a *spentError if this attempt has been made already, and otherwise nil.
func (a attempt) spent(p payment) error {
	if story := p.setbacks(); story.Spent.covers(a.spends) && len(story.Entries) > 0 {
		return &spentError{story.last()}
	}
	return nil
}

// orderLocks makes copies that have no key take turns. The consumer does that for those with a key.
type orderLocks struct{ running sync.Map }

func (l *orderLocks) lock(ctx context.Context, stopping <-chan struct{}, name string) (unlock func(), err error) {
	done := make(chan struct{})
	for {
		other, taken := l.running.LoadOrStore(name, done)
		if !taken {
			return func() { l.running.Delete(name); close(done) }, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-stopping:
			return nil, errStopping
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// runGap is the longest pause between two copies that count as a run.
const runGap = 20 * time.Millisecond

// runs notices an order whose copies come back to back. Each copy waits for the one before,
// so if each also waited to share a statement, a long run would hold up its partition for minutes.
// Orders share the slots, and a wrong guess costs only time.
type runs struct {
	seed  maphash.Seed
	slots [64]atomic.Pointer[run]
}

type run struct {
	orderID string
	at      time.Time
}

func (r *runs) slot(orderID string) *atomic.Pointer[run] {
	return &r.slots[maphash.String(r.seed, orderID)%uint64(len(r.slots))]
}

func (r *runs) note(orderID string) { r.slot(orderID).Store(&run{orderID, time.Now()}) }

func (r *runs) has(orderID string) bool {
	last := r.slot(orderID).Load()
	return last != nil && last.orderID == orderID && time.Since(last.at) < runGap
}
