package httpserve

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"math"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// maxPresizedHeaders is the most entries that net/http makes room for before it has parsed them.
const maxPresizedHeaders = 1000

// conn is a connection that keeps its charge to the budget up to date.
type conn struct {
	net.Conn
	budget *budget
	used   atomic.Bool // it has sent a request's head

	mu       sync.Mutex
	held     int64
	since    time.Time // when the present wait for the client began
	heard    bool      // we have begun to read it; until then it waits for us, however long that takes
	inHead   bool      // net/http is waiting for a request's first line or headers
	lines    int       // of that head, so far
	buffered int       // lines in the last read, which may hold the next request's head already
	asked    bool      // part of a request has come
	answered bool      // part of its answer has gone
	serving  bool      // a route has the request
	writing  bool
	closed   bool
}

type connKey struct{}

func withConn(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

// trackConn follows net/http from one request to the next.
func trackConn(tracked net.Conn, state http.ConnState) {
	c := tracked.(*conn)
	switch state {
	case http.StateIdle:
		c.awaitRequest()
	case http.StateActive:
		c.used.Store(true)
		c.mu.Lock()
		c.inHead = false
		c.mu.Unlock()
	}
}

// awaitRequest gives back what the last request held.
func (c *conn) awaitRequest() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.since, c.inHead, c.lines, c.asked, c.answered = time.Now(), true, 0, false, false
	c.charge(connCost + int64(c.buffered)*headerLineCost - c.held)
}

// charge needs c.mu.
func (c *conn) charge(bytes int64) {
	if !c.closed {
		c.held += bytes
		c.budget.held.Add(bytes)
	}
}

func (c *conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	if !c.heard {
		c.heard, c.since = true, time.Now()
	}
	// net/http reads on only when it has parsed every whole line, so none of these was the body's.
	tooMany := c.inHead && c.lines > 1+maxHeaders+len("\r\n\r\n") // it skips a few line ends before a request
	c.mu.Unlock()
	if tooMany {
		c.hangUp(tooManyHeaders)
	}

	n, err := c.Conn.Read(p)
	if n == 0 {
		return n, err
	}
	lines := bytes.Count(p[:n], []byte{'\n'})
	c.mu.Lock()
	if len(p) > 1 { // net/http reads single bytes, outside its buffer, to notice a client that hangs up
		c.buffered = min(lines, maxPresizedHeaders)
	}
	if c.inHead {
		c.lines += lines
		c.charge(int64(n*headByteCost + lines*headerLineCost))
		if c.asked { // a long head: each name that a Trailer header lists becomes a map entry too
			c.charge(int64(bytes.Count(p[:n], []byte{','}) * headerLineCost))
		}
	} else {
		c.charge(int64(n * bodyByteCost))
	}
	if !c.asked {
		c.asked, c.since = true, time.Now()
	}
	held := c.held
	c.mu.Unlock()
	c.budget.shedFor(held)
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	c.writing, c.answered, c.since = true, true, time.Now()
	c.charge(int64(len(p)))
	held := c.held
	c.mu.Unlock()
	c.budget.shedFor(held)

	n, err := c.Conn.Write(p)

	c.mu.Lock()
	c.writing = false
	c.charge(-int64(len(p)))
	c.mu.Unlock()
	return n, err
}

// CloseWrite lets net/http deliver a refusal to a client that is still sending.
func (c *conn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

func (c *conn) Close() error {
	c.mu.Lock()
	c.release()
	c.mu.Unlock()
	c.budget.mu.Lock()
	delete(c.budget.conns, c)
	c.budget.mu.Unlock()
	return c.Conn.Close()
}

// release needs c.mu.
func (c *conn) release() {
	c.charge(-c.held)
	c.closed = true
}

// waiting reports whether it is the client's turn. It needs c.mu.
func (c *conn) waiting() bool { return !c.closed && (!c.serving || c.writing) }

// costOfWaiting counts size by its square root. In full, it would make a prompt upload of a megabyte
// look worse than a small request that has been stalled for seconds.
func (c *conn) costOfWaiting(now time.Time) (cost float64, waiting bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.heard {
		return 0, c.waiting()
	}
	return math.Sqrt(float64(c.held)) * float64(max(now.Sub(c.since), 0)), c.waiting()
}

// drop closes the connection, unless a route has taken its request meanwhile.
func (c *conn) drop() { c.hangUp(overloaded) }

// hangUp tells a client that is half-way through a request why, if that takes no waiting.
func (c *conn) hangUp(why Problem) {
	c.mu.Lock()
	if !c.waiting() {
		c.mu.Unlock()
		return
	}
	c.release() // from here on, no route gets the request
	explain := c.asked && !c.answered
	c.mu.Unlock()

	if explain {
		c.writeBriefly(lastWords(why))
	}
	_ = c.Close()
}

// writeBriefly gives up on a client that is not reading. It tries more than once, since on a busy machine
// so short a deadline can pass before the write has begun.
func (c *conn) writeBriefly(words []byte) {
	for tries := 0; tries < 3 && len(words) > 0; tries++ {
		_ = c.SetWriteDeadline(time.Now().Add(3 * time.Millisecond))
		n, _ := c.Conn.Write(words)
		words = words[n:]
	}
}

// lastWords is a whole HTTP response, for a request that net/http has not handed over.
func lastWords(p Problem) []byte {
	body, _ := json.Marshal(p.document()) // it holds only text and a number
	response := http.Response{
		StatusCode: p.Status, ProtoMajor: 1, ProtoMinor: 1, Close: true,
		Header: http.Header{"Content-Type": {problemType}},
		Body:   io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
	p.addHeaders(response.Header)
	var out bytes.Buffer
	_ = response.Write(&out) // a buffer takes everything
	return out.Bytes()
}

// beginServing keeps the connection from being dropped while a route works. It returns what to
// pass to endServing, or false if there is no room.
func (c *conn) beginServing(isProbe bool) (cost int64, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.serving = !c.closed && c.budget.admit(c.held, isProbe)
	return c.held, c.serving
}

func (c *conn) endServing(cost int64) {
	c.budget.serving.Add(-cost)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.serving, c.since = false, time.Now()
}
