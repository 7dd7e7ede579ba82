package limits

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

const (
	httpOrder       = `{"customer_id":"c1","amount":1999,"currency":"USD","payment_method":"pm_card_visa"}`
	httpGatewayJSON = "Content-Type: application/vnd.kafka.json.v2+json"
	httpGatewayBody = `{"records":[{"value":{"order_id":"o1","customer_id":"c1","amount":1999,"currency":"USD",` +
		`"payment_method":"pm_card_visa","created_at":1767225600000}}]}`
)

// stall opens connections that each send the text, and then neither write nor read.
func stall(b *testing.B, p *rig.Process, n int, text string) (hangUp func()) {
	address, payload := strings.TrimPrefix(p.URL(), "http://"), []byte(text)
	var conns []net.Conn
	for range n {
		conn, err := net.Dial("tcp", address)
		require.NoError(b, err)
		conns = append(conns, conn)
		require.NoError(b, conn.(*net.TCPConn).SetReadBuffer(4<<10))
		require.NoError(b, conn.SetWriteDeadline(time.Now().Add(testenv.Patience)))
		_, _ = conn.Write(payload) // the server may have hung up
	}
	hangUp = func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
	b.Cleanup(hangUp)
	return hangUp
}

func requestHead(request string, headers ...string) string {
	return request + " HTTP/1.1\r\nHost: localhost\r\n" + strings.Join(append(headers, ""), "\r\n")
}

// almostWhole is an upload that lacks its last byte.
func almostWhole(path string, size int, headers ...string) string {
	return requestHead("POST "+path, append(headers, fmt.Sprint("Content-Length: ", size))...) + "\r\n" + strings.Repeat(" ", size-1)
}

func distinctNames(n int, after string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "%x%s", i, after)
	}
	return text.String()
}

// atOnce makes the same request many times, and counts the statuses. A dropped connection counts as 0.
func atOnce(n int, method, url, body string, headers ...string) map[int]int {
	var mu sync.Mutex
	var calls sync.WaitGroup
	statuses := map[int]int{}
	for range n {
		calls.Go(func() {
			answer, _ := rig.Try(method, url, body, headers...)
			mu.Lock()
			defer mu.Unlock()
			statuses[answer.Status]++
		})
	}
	calls.Wait()
	return statuses
}

func requireHealthy(b *testing.B, p *rig.Process) {
	require.Equal(b, http.StatusOK, rig.Call(b, http.MethodGet, p.URL()+"/healthz", "", "Connection: close").Status)
}

// Every service has this server, so the order service stands for all.
func BenchmarkStalledConnections(b *testing.B) {
	pipeline := rig.Prepare(b)
	const post, key = "POST /v1/orders", "Idempotency-Key: k"
	for _, c := range []struct {
		name  string
		conns int
		text  string
	}{
		{"TinyHeaders", 2000, requestHead(post) + distinctNames(4500, ":\r\n")},
		{"Silent", 5000, ""},
		{"Idle", 5000, requestHead("GET /healthz") + "\r\n"},
		{"LongURL", 2000, requestHead("GET /" + strings.Repeat("%41", 10_000))},
		{"Cookies", 2000, almostWhole("/v1/orders", 2, key, "Cookie: "+strings.Repeat("a=b;", 7500))},
		{"TrailerNames", 2000, requestHead(post, key, "Transfer-Encoding: chunked", "Trailer: "+distinctNames(7000, ",")) + "\r\n"},
		{"SmallBodies", 5000, almostWhole("/v1/orders", 2, key)},
		{"LargestBodies", 2048, almostWhole("/v1/orders", 64<<10, key)},
		{"UnreadMetrics", 1000, requestHead("GET /metrics", "Accept-Encoding: gzip") + "\r\n"},
	} {
		b.Run(c.name, func(b *testing.B) {
			order := pipeline.For(b).Exec("order").Cap().AwaitReady()
			for b.Loop() {
				hangUp := stall(b, order, c.conns, c.text)
				answer := rig.Call(b, http.MethodPost, order.URL()+"/v1/orders", httpOrder, key, "Connection: close")
				require.Equal(b, http.StatusAccepted, answer.Status, answer.Body)
				requireHealthy(b, order)
				hangUp()
			}
			rig.ReportMemory(b, order)
		})
	}
}

func BenchmarkRequestsPastALimit(b *testing.B) {
	order := rig.Prepare(b).Exec("order").Cap().AwaitReady()
	for b.Loop() {
		var slowest time.Duration
		for text, status := range map[string]string{
			requestHead("GET /v1/orders") + distinctNames(4500, ":\r\n"):                                "431",
			requestHead("GET /"+strings.Repeat("a", 40<<10)) + "\r\n":                                   "431",
			requestHead("GET /v1/orders?"+distinctNames(7000, "&")) + "\r\n":                            "414",
			requestHead("POST /v1/orders", "Idempotency-Key: k", "Content-Length: 9999999999") + "\r\n": "413",
		} {
			began := time.Now()
			conn, err := net.Dial("tcp", strings.TrimPrefix(order.URL(), "http://"))
			require.NoError(b, err)
			_, _ = io.WriteString(conn, text) // the server may have hung up
			line := make([]byte, len("HTTP/1.1 200"))
			_, err = io.ReadFull(conn, line)
			require.NoError(b, err)
			require.Equal(b, "HTTP/1.1 "+status, string(line))
			slowest = max(slowest, time.Since(began))
			_ = conn.Close()
		}
		b.ReportMetric(slowest.Seconds()*1000, "refusal-ms")
	}
	rig.ReportMemory(b, order)
}

// The demo has every service's routes in one process.
func BenchmarkBodiesThatGrowWhenParsed(b *testing.B) {
	demo := rig.Exec(b, nil, "demo", "--listen=127.0.0.1:0", "--rate=0", "--partitions=2").Cap().AwaitReady()
	empties := `[{}` + strings.Repeat(",{}", 21_000) + `]`
	for b.Loop() {
		for _, c := range []struct {
			path, body string
			status     int
		}{
			{"/v1/orders", `{"customer_id":` + empties + `}`, http.StatusUnprocessableEntity},
			{"/v1/dead-letters/replay", `{"by":` + empties + `}`, http.StatusUnprocessableEntity},
			{"/console/api/retry/v1/dead-letters/replay", `{"by":` + empties + `}`, http.StatusUnprocessableEntity},
			{"/provider/v1/payment_intents", distinctNames(9000, "=1&"), http.StatusBadRequest},
			{"/gateway/consumers/g", `{"format":"none","fetch.min.bytes":` + empties + `}`, http.StatusUnprocessableEntity},
			{"/registry/subjects/s/versions", `{"schema":"[{}` + strings.Repeat(",{}", 80_000) + `]"}`, http.StatusUnprocessableEntity},
		} {
			statuses := atOnce(60, http.MethodPost, demo.URL()+c.path, c.body, "Idempotency-Key: k", "Authorization: Bearer sk_test_1")
			assert.Equal(b, map[int]int{c.status: 60}, statuses, c.path)
		}
		requireHealthy(b, demo)
	}
	rig.ReportMemory(b, demo)
}
