package payment

import (
	"context"
	"errors"
	"hash/maphash"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"example.com/payonce/provider"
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

// Each copy waits for the one before it, so a long run would hold up its partition for minutes if
// each asked the ledger. After runLength copies that called nobody, the next ones get the same
// answer for runMemory. That starts no charge, and such a copy is acked only if its order is settled.
const (
	runLength = 8
	runMemory = 100 * time.Millisecond
)

// runs remembers the latest of those answers. Orders share the slots, and a miss costs only time.
type runs struct {
	slots [64]atomic.Pointer[run]
}

type run struct {
	topic  string
	order  provider.Order
	length int
	at     time.Time

	payment payment
	err     error
}

func (r *runs) charge(ctx context.Context, a attempt) (payment, error) {
	slot := &r.slots[maphash.Comparable(runSeed, [2]string{a.topic, a.order.ID})%uint64(len(r.slots))]
	length := 0
	if last := slot.Load(); last != nil && last.topic == a.topic && reflect.DeepEqual(last.order, a.order) {
		if length = last.length; length >= runLength && time.Since(last.at) < runMemory {
			return last.payment, last.err
		}
	}
	p, err := a.charge(ctx)
	if err == nil && !p.written || turnedAway(err) || errors.Is(err, errConflict) {
		slot.Store(&run{a.topic, a.order, length + 1, time.Now(), p, err})
	}
	return p, err
}

var runSeed = maphash.MakeSeed()

// turnedAway reports whether the ledger's notes ended an attempt before its first call.
func turnedAway(err error) bool {
	_, held := errors.AsType[*heldError](err)
	_, spent := errors.AsType[*spentError](err)
	return held || spent
}
