package rig

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// pace is how often the load wakes, at most, to send what has fallen due.
	pace           = time.Millisecond
	requestTimeout = 30 * time.Second
	resendPause    = 100 * time.Millisecond
	// maxQueued bounds the orders that are due and wait for a connection.
	maxQueued = 1 << 16
)

// Healthy is the payment method that is charged at the first try.
const Healthy = "pm_card_visa"

// Traffic is what a load sends.
type Traffic struct {
	Rate float64 // orders a second
	// Method picks an order's payment method. Nil makes all healthy.
	Method func(number int) string
	// GiveUp drops an order that is refused, or that finds every connection busy.
	// Otherwise it waits, or is sent again, and its latency shows that.
	GiveUp bool
}

// Sent is one order of a load. Its number is its place among them.
type Sent struct {
	Due      time.Time
	Method   string
	Accepted bool
}

// Answers counts how the API answered.
type Answers struct {
	Accepted int
	Refused  int // 429 or 503, with Retry-After
	Wrong    int // anything else, or no answer
}

// Load posts orders on a schedule that no answer can slow down.
type Load struct {
	address string
	queue   chan request
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	traffic Traffic
	next    time.Time // when the next order is due
	sent    []Sent
	answers Answers
}

type request struct {
	number int
	method string
	giveUp bool
}

// StartLoad sends over at most so many connections, until Stop.
func StartLoad(ctx context.Context, address string, connections int, traffic Traffic) *Load {
	l := &Load{address: address, queue: make(chan request, maxQueued), traffic: traffic, next: time.Now()}
	ctx, abandon := context.WithCancel(ctx)
	scheduling, stop := context.WithCancel(ctx)
	l.stop = func() {
		stop()
		defer time.AfterFunc(2*requestTimeout, abandon).Stop() // a dead API must not hold us for ever
		l.running.Wait()
		abandon()
	}
	l.running.Go(func() { l.schedule(scheduling, connections) })
	for range connections {
		l.running.Go(func() { l.send(ctx) })
	}
	return l
}

// Set changes the traffic from now on.
func (l *Load) Set(traffic Traffic) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.traffic = traffic
}

// Progress gives how many orders have fallen due, and the answers so far.
func (l *Load) Progress() (due int, answers Answers) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.sent), l.answers
}

// Stop sends what is already due, and returns every order. It may be called again.
func (l *Load) Stop() []Sent {
	l.stop()
	return l.sent
}

func (l *Load) schedule(ctx context.Context, connections int) {
	defer close(l.queue)
	var due []request
	for {
		l.mu.Lock()
		due = due[:0]
		for now := time.Now(); !l.next.After(now); l.next = l.next.Add(time.Duration(float64(time.Second) / l.traffic.Rate)) {
			r := request{number: len(l.sent), method: Healthy, giveUp: l.traffic.GiveUp}
			if l.traffic.Method != nil {
				r.method = l.traffic.Method(r.number)
			}
			l.sent = append(l.sent, Sent{Due: l.next, Method: r.method})
			due = append(due, r)
		}
		wait := max(pace, time.Until(l.next))
		l.mu.Unlock()

		for _, r := range due {
			if !r.giveUp || len(l.queue) < connections {
				l.queue <- r
			}
		}
		if Sleep(ctx, wait) != nil {
			return
		}
	}
}

func (l *Load) send(ctx context.Context) {
	c := connection{address: l.address}
	defer c.close()
	for r := range l.queue {
		for ctx.Err() == nil && !l.place(&c, r) {
			_ = Sleep(ctx, resendPause)
		}
	}
}

// place makes one request, and reports whether that ends the matter. A request
// without an answer never does, since its order may have been stored.
func (l *Load) place(c *connection, r request) bool {
	status, retryAfter := c.post(r)
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case status == http.StatusAccepted:
		l.answers.Accepted++
		l.sent[r.number].Accepted = true
		return true
	case retryAfter && (status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable):
		l.answers.Refused++
		return r.giveUp
	default:
		l.answers.Wrong++
		return false
	}
}

// connection speaks HTTP/1.1 without http.Transport, whose two goroutines for
// each connection would take CPU from the contender.
type connection struct {
	address      string
	conn         net.Conn
	reader       *bufio.Reader
	body, buffer []byte
}

// post gives status 0 when there was no answer.
func (c *connection) post(r request) (status int, retryAfter bool) {
	if c.conn == nil {
		conn, err := net.DialTimeout("tcp", c.address, requestTimeout)
		if err != nil {
			return 0, false
		}
		c.conn, c.reader = conn, bufio.NewReaderSize(conn, 1024)
	}
	c.body = fmt.Appendf(c.body[:0], `{"customer_id":"c%d","amount":%d,"currency":"USD","payment_method":"%s"}`,
		scatter(r.number)%Customers, Amount(r.number), r.method)
	c.buffer = fmt.Appendf(c.buffer[:0], "POST /v1/orders HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\n"+
		"Idempotency-Key: %016x-%d\r\nContent-Length: %d\r\n\r\n%s", c.address, scatter(r.number), r.number, len(c.body), c.body)

	_ = c.conn.SetDeadline(time.Now().Add(requestTimeout))
	_, _ = c.conn.Write(c.buffer) // a failure shows in the read
	res, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		c.close()
		return 0, false
	}
	defer res.Body.Close()
	if _, err := io.Copy(io.Discard, res.Body); err != nil || res.Close {
		c.close()
	}
	return res.StatusCode, res.Header.Get("Retry-After") != ""
}

func (c *connection) close() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
}

// Customers is how many customers the orders are spread over.
const Customers = 100_000

// Amount is what the order with this number is for, in cents.
func Amount(number int) int64 { return int64(100 + number%9900) }

// scatter spreads keys and customers over their indexes, as real ones are.
func scatter(number int) uint64 { return uint64(number+1) * 0x9e3779b97f4a7c15 }
