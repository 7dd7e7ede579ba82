// Package proxy is a loopback TCP proxy that misbehaves on command. It cuts, delays and silences
// connections, and it can hold one chosen request or its answer, which is how a test stops a
// process between two exact steps without a hook in the product. It never changes a byte.
package proxy

import (
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Proxy stands in front of one server, or of every broker of a cluster.
type Proxy struct {
	protocol Protocol
	delay    atomic.Int64
	refusing atomic.Bool
	workers  sync.WaitGroup

	mu        sync.Mutex
	closed    bool
	listeners []net.Listener
	links     map[*link]struct{}
	traps     []*Trap
}

// New returns a proxy with no routes.
func New(protocol Protocol) *Proxy {
	return &Proxy{protocol: protocol, links: map[*link]struct{}{}}
}

// Forward passes the connections of a listener, which the proxy now owns, on to target.
// Routes are numbered from 0 in the order of these calls.
func (p *Proxy) Forward(listener net.Listener, target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	route := len(p.listeners)
	p.listeners = append(p.listeners, listener)
	p.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.workers.Go(func() { p.serve(client, target, route) })
		}
	})
}

// Listen forwards a free loopback port to target and returns its address.
func (p *Proxy) Listen(target string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", fmt.Errorf("proxy for %s: %w", target, err)
	}
	p.Forward(listener, target)
	return listener.Addr().String(), nil
}

func (p *Proxy) serve(client net.Conn, target string, route int) {
	defer client.Close()
	if p.refusing.Load() {
		return
	}
	server, err := net.DialTimeout("tcp", target, 5*time.Second)
	if err != nil {
		return
	}
	defer server.Close()
	l := &link{proxy: p, route: route, client: client, server: server, closed: make(chan struct{})}

	p.mu.Lock()
	if p.closed || p.refusing.Load() { // or a Cut that came during the dial would miss it
		p.mu.Unlock()
		return
	}
	p.links[l] = struct{}{}
	p.mu.Unlock()

	l.run()

	p.mu.Lock()
	delete(p.links, l)
	p.mu.Unlock()
}

// victims returns the open connections that may be disturbed.
func (p *Proxy) victims() []*link {
	p.mu.Lock()
	defer p.mu.Unlock()
	var links []*link
	for l := range p.links {
		if !l.spared.Load() {
			links = append(links, l)
		}
	}
	return links
}

// Cut closes the open connections and returns their number. New ones work.
func (p *Proxy) Cut() int {
	links := p.victims()
	for _, l := range links {
		l.close()
	}
	return len(links)
}

// Refuse closes every new connection at once, until it is switched off.
func (p *Proxy) Refuse(on bool) { p.refusing.Store(on) }

// Delay holds each message for d, in both directions.
func (p *Proxy) Delay(d time.Duration) { p.delay.Store(int64(d)) }

// Silence makes the open connections half-open: both ends think them alive, and nothing
// passes, not even a close. New ones work. It returns their number and a function that ends them.
func (p *Proxy) Silence() (int, func()) {
	links := p.victims()
	for _, l := range links {
		l.silent.Store(true)
	}
	return len(links), func() {
		for _, l := range links {
			l.close()
		}
	}
}

// Close ends every route and connection, and waits for them.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.closed = true
	for _, listener := range p.listeners {
		_ = listener.Close()
	}
	for l := range p.links {
		l.close()
	}
	p.mu.Unlock()
	p.workers.Wait()
}
