package proxy

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Stage is the moment at which a trap holds an exchange.
type Stage int

const (
	// Sent holds the request: the client has sent it, and the server has not seen it.
	Sent Stage = iota
	// Answered holds the answer: the server has acted, and the client does not know.
	Answered
)

// Trap holds the first matching exchange that reaches its stage. Others pass.
type Trap struct {
	proxy  *Proxy
	stage  Stage
	match  func(Request) bool
	sprung chan *Caught
}

// Trap sets a trap. Call Wait on it.
func (p *Proxy) Trap(stage Stage, match func(Request) bool) *Trap {
	trap := &Trap{proxy: p, stage: stage, match: match, sprung: make(chan *Caught, 1)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.traps = append(p.traps, trap)
	return trap
}

// Wait returns the exchange, which stays held until Release, Drop or Deliver.
// If ctx ends first, the trap is removed.
func (t *Trap) Wait(ctx context.Context) (*Caught, error) {
	select {
	case caught := <-t.sprung:
		return caught, nil
	case <-ctx.Done():
		if t.remove() {
			return nil, ctx.Err()
		}
		return <-t.sprung, nil
	}
}

// remove reports whether the trap was still set, so exactly one caller gets true.
func (t *Trap) remove() bool {
	p := t.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.traps, t)
	if i >= 0 {
		p.traps = slices.Delete(p.traps, i, i+1)
	}
	return i >= 0
}

func (p *Proxy) match(l *link, request Request) *Caught {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, trap := range p.traps {
		if trap.match(request) {
			return &Caught{Request: request, trap: trap, link: l, released: make(chan struct{}), answered: make(chan struct{})}
		}
	}
	return nil
}

// Caught is an exchange that a trap holds. Everything behind it on its connection waits too.
type Caught struct {
	Request

	trap     *Trap
	link     *link
	released chan struct{}
	answered chan struct{}
}

// hold blocks the connection until the exchange's fate is decided, and reports whether it goes on.
func (c *Caught) hold() bool {
	if !c.trap.remove() {
		return true
	}
	c.trap.sprung <- c
	select {
	case <-c.released:
		return true
	case <-c.link.closed:
		return false
	}
}

// Release lets the exchange go on.
func (c *Caught) Release() { close(c.released) }

// Drop discards what is held and closes the connection.
func (c *Caught) Drop() { c.link.close() }

// Orphan cuts the client off, and keeps its request, held at Sent, for Deliver.
func (c *Caught) Orphan() {
	c.link.orphaned.Store(true)
	c.link.spared.Store(true)
	_ = c.link.client.Close()
}

// Deliver hands an orphaned request to the server. It returns nil only once the server has
// answered, which proves that it arrived.
func (c *Caught) Deliver(ctx context.Context) error {
	defer c.link.close()
	c.Release()
	select {
	case <-c.answered:
		return nil
	case <-c.link.closed:
		return errors.New("the server closed the connection first")
	case <-ctx.Done():
		return ctx.Err()
	}
}

// DeliverLate is Orphan now, and Deliver after delay.
func (c *Caught) DeliverLate(ctx context.Context, delay time.Duration) error {
	c.Orphan()
	select {
	case <-time.After(delay):
		return c.Deliver(ctx)
	case <-ctx.Done():
		c.link.close()
		return ctx.Err()
	}
}
