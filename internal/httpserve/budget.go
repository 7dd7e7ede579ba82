package httpserve

// net/http bounds one request's size and time, but not the sum over all connections. A limit on
// their number would not do either: stalled clients would take every place.
//
// So each connection is charged for the memory that it holds, against one budget. When the budget is
// overdrawn, we drop a connection that is waiting for its client, whether that client is idle,
// half-way through a request, or not reading its answer. The one that has waited longest goes
// first, and a large one sooner than a small one.
//
// A request that a route is working on cannot be dropped. Those may take only a part of the budget,
// so that there is always room to read a new request and to answer it.

import (
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// This has room for 4,096 connections that each carry an order. That is twice the order API's own
	// bound, so an overloaded client gets its 503 well before any connection is dropped.
	defaultMemoryMiB = 80

	// Estimates of what is allocated.
	connCost       = 16 << 10 // buffers and a goroutine
	headerLineCost = 200      // a map entry
	headByteCost   = 3        // a line is copied, and a URL is decoded too
	bodyByteCost   = 2        // its parts are joined, and a route parses it

	// smallRequest is the charge up to which a request is served when larger ones no longer are.
	smallRequest = 2 * connCost
)

// budget is the memory that a server's connections may hold.
type budget struct {
	limit   atomic.Int64
	held    atomic.Int64 // by all connections
	serving atomic.Int64 // by requests that routes are working on

	shedding atomic.Int32 // goroutines in shed

	log     *slog.Logger
	dropLog rate.Sometimes

	mu    sync.Mutex
	conns map[*conn]struct{}
}

func newBudget(bytes int64, log *slog.Logger) *budget {
	b := &budget{log: log, dropLog: rate.Sometimes{Interval: 10 * time.Second}, conns: map[*conn]struct{}{}}
	b.limit.Store(bytes)
	return b
}

// makeRoomFor raises the limit if a body of this size could not be served within it.
func (b *budget) makeRoomFor(bodyBytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit.Store(max(b.limit.Load(), 4*bodyByteCost*int64(bodyBytes)))
}

// admit reports whether routes may take on another request. Large requests are refused first, and
// probes last. The caller takes an admitted cost out of b.serving again.
func (b *budget) admit(cost int64, isProbe bool) bool {
	var eighths int64
	switch {
	case cost > smallRequest:
		eighths = 4
	case !isProbe:
		eighths = 6
	default:
		eighths = 7
	}
	if b.serving.Add(cost) > b.limit.Load()/8*eighths {
		b.serving.Add(-cost)
		return false
	}
	return true
}

// shedFor is shed for a connection that has grown to held. A small one leaves the work to those
// that are at it already: queueing behind them would make it look stalled, and get it dropped.
func (b *budget) shedFor(held int64) {
	if held > smallRequest || b.shedding.Load() == 0 {
		b.shed()
	}
}

// shed drops connections until the rest are within the limit.
func (b *budget) shed() {
	if b.held.Load() <= b.limit.Load() {
		return
	}
	b.shedding.Add(1)
	defer b.shedding.Add(-1)
	for b.held.Load() > b.limit.Load() {
		victim := b.costliest()
		if victim == nil {
			return
		}
		victim.drop()
		b.dropLog.Do(func() {
			b.log.Warn("dropping the connections that have waited longest for their clients, to stay within --http-memory")
		})
	}
}

func (b *budget) costliest() (victim *conn) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, highest := time.Now(), -1.0
	for c := range b.conns {
		if cost, waiting := c.costOfWaiting(now); waiting && cost > highest {
			victim, highest = c, cost
		}
	}
	return victim
}

// closeUnused closes the connections that have not sent a whole request yet. Browsers and Go
// clients open spare ones, and each would hold Shutdown up for five seconds.
func (b *budget) closeUnused() {
	var unused []*conn
	b.mu.Lock()
	for c := range b.conns {
		if !c.used.Load() {
			unused = append(unused, c)
		}
	}
	b.mu.Unlock()
	for _, c := range unused {
		_ = c.Close()
	}
}

// budgetListener charges the connections that it accepts to a budget.
type budgetListener struct {
	*net.TCPListener
	budget *budget
}

func (l budgetListener) Accept() (net.Conn, error) {
	tcp, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: tcp, budget: l.budget}
	c.awaitRequest()
	l.budget.mu.Lock()
	l.budget.conns[c] = struct{}{}
	l.budget.mu.Unlock()
	l.budget.shed()
	return c, nil
}
