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
	"example.com/payonce/services/payment/internal/resilience"
)

// orderLocks makes duplicates that have no key take turns. The consumer does that for those with a key.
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
			return nil, resilience.ErrStopping
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Duplicates of an order are handled one after the other. If each of thousands asked the ledger, they
// would hold their partition up for minutes. So once cacheAfter duplicates in a row have needed no call
// to the provider, the next ones get the same answer for cacheFor. A stale answer is harmless: it
// starts no charge, and it acks a duplicate only if the order is settled.
const (
	cacheAfter = 8
	cacheFor   = 100 * time.Millisecond
)

// duplicateCache holds those answers. Orders share the slots, and a miss costs only time.
type duplicateCache struct {
	slots [64]atomic.Pointer[cachedAnswer]
}

type cachedAnswer struct {
	topic      string
	order      provider.Order
	duplicates int // in a row
	at         time.Time

	payment payment
	err     error
}

var cacheSeed = maphash.MakeSeed()

// charge is a.charge, unless the answer is cached.
func (c *duplicateCache) charge(ctx context.Context, a attempt) (payment, error) {
	slot := &c.slots[maphash.Comparable(cacheSeed, [2]string{a.topic, a.order.ID})%uint64(len(c.slots))]
	duplicates := 0
	if last := slot.Load(); last != nil && last.topic == a.topic && reflect.DeepEqual(last.order, a.order) {
		if duplicates = last.duplicates; duplicates >= cacheAfter && time.Since(last.at) < cacheFor {
			return last.payment, last.err
		}
	}
	p, err := a.charge(ctx)
	settledBefore := err == nil && !p.written
	if settledBefore || turnedAway(err) || errors.Is(err, errConflict) { // none of these needed a call
		slot.Store(&cachedAnswer{a.topic, a.order, duplicates + 1, time.Now(), p, err})
	}
	return p, err
}
