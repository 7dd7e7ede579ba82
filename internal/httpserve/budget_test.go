package httpserve

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// rawClient is a connection on which a test writes HTTP by hand.
type rawClient struct {
	net.Conn
	t       *testing.T
	answers *bufio.Reader
}

func dial(t *testing.T, s *Server, text string) rawClient {
	t.Helper()
	conn, err := net.Dial("tcp", s.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(readHeaderTimeout-time.Second)))
	_, _ = io.WriteString(conn, text) // the server may hang up before it has read it all
	return rawClient{conn, t, bufio.NewReader(conn)}
}

func (c rawClient) answer() (status int, body string) {
	c.t.Helper()
	res, err := http.ReadResponse(c.answers, nil)
	require.NoError(c.t, err)
	defer res.Body.Close()
	content, err := io.ReadAll(res.Body)
	require.NoError(c.t, err)
	return res.StatusCode, string(content)
}

func (c rawClient) status() int {
	c.t.Helper()
	status, _ := c.answer()
	return status
}

// head has that many header lines, and lacks the empty line that would end it.
func head(request string, lines int) string {
	return request + " HTTP/1.1\r\nHost: localhost\r\n" + strings.Repeat("a:\r\n", lines-1)
}

func upload(path, body string) string {
	return head("POST "+path, 1) + fmt.Sprintf("Content-Length: %d\r\n\r\n%s", len(body), body)
}

var echoBody = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	body, err := ReadBody(w, r, maxBodyBytes)
	if err != nil {
		w.WriteHeader(http.StatusBadRequest)
	}
	_, _ = w.Write(body)
})

func await(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, time.Millisecond)
}

func TestHeadsAreBoundedByCountAsWellAsSize(t *testing.T) {
	t.Parallel()
	s := newServer(Config{})
	s.Handle(Public, "POST /echo", echoBody)
	serve(t, s)

	for text, want := range map[string]int{
		head("GET /healthz", maxHeaders) + "\r\n":                                       http.StatusOK,
		head("GET /healthz", maxHeaders+1) + "\r\n":                                     http.StatusRequestHeaderFieldsTooLarge,
		head("GET /healthz", 500):                                                       http.StatusRequestHeaderFieldsTooLarge,
		head("GET /healthz?a"+strings.Repeat("&a", maxParameters-1), 1) + "\r\n":        http.StatusOK,
		head("GET /healthz?a"+strings.Repeat("&a", maxParameters), 1) + "\r\n":          http.StatusRequestURITooLong,
		head("GET /healthz", 1) + "Cookie: " + strings.Repeat("a=;", 9000) + "\r\n\r\n": http.StatusOK,
	} {
		assert.Equal(t, want, dial(t, s, text).status(), "%.60q, of %d bytes", text, len(text))
	}

	lines := strings.Repeat("line\n", 5000)
	pipelined := dial(t, s, upload("/echo", "first")+upload("/echo", lines)+upload("/echo", lines))
	for _, want := range []string{"first", lines, lines} {
		_, body := pipelined.answer()
		assert.Equal(t, want, body, "a body's lines are not headers")
	}
}

func isBeingRead(s *Server, client rawClient) (heard bool) {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	for c := range s.budget.conns {
		c.mu.Lock()
		heard = heard || c.heard && c.RemoteAddr().String() == client.LocalAddr().String()
		c.mu.Unlock()
	}
	return heard
}

func TestStalledClientsMakeWayForOthers(t *testing.T) {
	t.Parallel()
	whole := upload("/echo", strings.Repeat("x", 60_000))
	for name, text := range map[string]string{
		"silent":        "",
		"idle":          head("GET /healthz", 1) + "\r\n",
		"half a head":   head("GET /"+strings.Repeat("x", 20_000), 50),
		"half a body":   whole[:len(whole)-1],
		"half a chunk":  head("POST /echo", 1) + "Transfer-Encoding: chunked\r\n\r\nffff\r\nx",
		"with no route": upload("/nothing", "xx")[:len(upload("/nothing", "xx"))-1],
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newServer(Config{MemoryMiB: 1})
			s.Handle(Public, "POST /echo", echoBody)
			serve(t, s)
			var stalled []rawClient
			for range 2 << 20 / connCost { // twice what fits
				client := dial(t, s, text)
				stalled = append(stalled, client)
				// A client is stalled only once the server reads it. Until then the good one could be the oldest that is read.
				await(t, func() bool { return isBeingRead(s, client) })
			}
			// The first has been dropped if reading it ends before the server's own timeouts.
			if _, err := io.Copy(io.Discard, stalled[0]); err != nil {
				require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
			}
			good := dial(t, s, upload("/echo", "good"))
			assert.Equal(t, http.StatusOK, good.status())

			for _, c := range append(stalled, good) {
				_ = c.Close()
			}
			await(t, func() bool { return s.budget.held.Load() == 0 && s.budget.serving.Load() == 0 })
		})
	}
}

func TestADroppedUploadIsToldToComeAgain(t *testing.T) {
	t.Parallel()
	s := newServer(Config{MemoryMiB: 1})
	s.Handle(Public, "POST /echo", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("a route got a request that was dropped")
	}))
	serve(t, s)
	stalled := dial(t, s, head("POST /echo", 1)+"Content-Length: 10\r\n\r\nhalf")
	await(t, func() bool { return s.budget.held.Load() > connCost })
	s.budget.limit.Store(0)
	s.budget.shed()

	status, body := stalled.answer()
	assert.Equal(t, http.StatusServiceUnavailable, status)
	assert.Contains(t, body, "did not act on it")
}

func TestAClientThatReadsNoAnswerIsDropped(t *testing.T) {
	t.Parallel()
	s := newServer(Config{MemoryMiB: 1})
	ended := make(chan struct{})
	s.Handle(Public, "/endless", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		defer close(ended)
		for part := make([]byte, 900<<10); ; {
			if _, err := w.Write(part); err != nil {
				return
			}
		}
	}))
	serve(t, s)
	dial(t, s, head("GET /endless", 1)+"\r\n")
	for {
		select {
		case <-ended:
			return
		case <-time.After(10 * time.Millisecond):
			require.Equal(t, http.StatusOK, dial(t, s, head("GET /healthz", 1)+"\r\n").status())
		}
	}
}

func TestBusyRoutesLeaveRoomForProbes(t *testing.T) {
	t.Parallel()
	s := newServer(Config{MemoryMiB: 1})
	const clients = 1 << 20 / connCost
	entered, release := make(chan struct{}, clients), make(chan struct{})
	s.Handle(Public, "/slow", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		entered <- struct{}{}
		<-release
	}))
	serve(t, s)

	for n, full := 0, false; !full; n++ {
		require.Less(t, n, clients)
		c := dial(t, s, head("GET /slow", 1)+"\r\n")
		answered := make(chan struct{})
		go func() { _, _ = c.answers.Peek(1); close(answered) }()
		select {
		case <-entered:
			defer func() { <-answered; assert.Equal(t, http.StatusOK, c.status()) }()
		case <-answered:
			assert.Equal(t, http.StatusServiceUnavailable, c.status())
			full = true
		}
	}
	assert.Equal(t, http.StatusOK, dial(t, s, head("GET /healthz", 1)+"\r\n").status())
	close(release)
}
