package load

import (
	"sync"
	"time"
)

// Endless traffic stops following an order, which then stays counted as
// pending, when it is this old or so many others are open.
const (
	followFor  = 10 * time.Minute
	maxFollows = 50_000
)

type state uint8

const (
	pending      state = iota
	deadLettered       // pending, with an open dead letter
	finished           // no longer listed as pending; its outcome is not read yet
	paid
	failed
	states
)

// An order is one that the API accepted. After accept, only the goroutine that
// follows the run touches it.
type order struct {
	id        string
	number    int
	state     state
	created   time.Time     // by the API's clock
	due       time.Duration // this and the next two count from the start of the run
	accepted  time.Duration
	completed time.Duration
}

// book is what the senders tell the follower.
type book struct {
	mu    sync.Mutex
	inbox []*order
	sending
}

type sending struct {
	sent, accepted, resends int
	trouble                 error // why the last resend was needed; nil once an order gets through
}

func (b *book) noteSent() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sent++
}

func (b *book) noteResend(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.resends++
	b.trouble = err
}

func (b *book) accept(o apiOrder, number int, due, at time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accepted++
	b.trouble = nil
	b.inbox = append(b.inbox, &order{id: o.ID, number: number, created: o.CreatedAt, due: due, accepted: at})
}

// take hands over the orders accepted since the last call.
func (b *book) take() ([]*order, sending) {
	b.mu.Lock()
	defer b.mu.Unlock()
	orders := b.inbox
	b.inbox = nil
	return orders, b.sending
}
