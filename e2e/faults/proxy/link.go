package proxy

import (
	"bufio"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// link is one client's connection and its partner to the server.
type link struct {
	proxy          *Proxy
	route          int
	client, server net.Conn

	spared   atomic.Bool
	silent   atomic.Bool
	orphaned atomic.Bool // the client was cut off, and the server's side stays for a late request
	awaited  sync.Map    // correlation id to *Caught

	closeOnce sync.Once
	closed    chan struct{}
}

func (l *link) run() {
	var pumps sync.WaitGroup
	pumps.Go(func() { l.pump(l.client, l.passRequest) })
	pumps.Go(func() { l.pump(l.server, l.passAnswer) })
	pumps.Wait()
	<-l.closed
}

func (l *link) close() {
	l.closeOnce.Do(func() {
		_ = l.client.Close()
		_ = l.server.Close()
		close(l.closed)
	})
}

func (l *link) pump(from net.Conn, pass func(message []byte) bool) {
	reader := bufio.NewReaderSize(from, 32<<10)
	for {
		message, err := l.proxy.protocol.read(reader)
		if err != nil {
			break
		}
		if l.silent.Load() {
			continue
		}
		if delay := time.Duration(l.proxy.delay.Load()); delay > 0 && !l.spared.Load() {
			time.Sleep(delay)
		}
		if !pass(message) {
			break
		}
	}
	if !l.silent.Load() && (from == l.server || !l.orphaned.Load()) {
		l.close()
	}
}

func (l *link) passRequest(message []byte) bool {
	request := l.proxy.protocol.request(message)
	request.Route = l.route
	if string(request.clientID) == Witness {
		l.spared.Store(true)
	} else if caught := l.proxy.match(l, request); caught != nil {
		l.awaited.Store(request.correlation, caught)
		if caught.trap.stage == Sent && !caught.hold() {
			return false
		}
	}
	_, err := l.server.Write(message)
	return err == nil
}

func (l *link) passAnswer(message []byte) bool {
	if value, ok := l.awaited.LoadAndDelete(l.proxy.protocol.correlationOfAnswer(message)); ok {
		caught := value.(*Caught)
		close(caught.answered)
		if caught.trap.stage == Answered && !caught.hold() {
			return false
		}
	}
	_, err := l.client.Write(message)
	return err == nil || l.orphaned.Load()
}
