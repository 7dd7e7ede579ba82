package rig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/internal/testenv"
)

// Proxy forwards to a server, and shows each answer to see before the caller gets it.
func Proxy(t testing.TB, target string, see func(*http.Response)) string {
	t.Helper()
	to, err := url.Parse(target)
	require.NoError(t, err)
	server := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:        func(r *httputil.ProxyRequest) { r.SetURL(to) },
		Transport:      client.Transport,
		ModifyResponse: func(r *http.Response) error { see(r); return nil },
		ErrorHandler:   func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	})
	t.Cleanup(server.Close)
	return server.URL
}

// Billing is what a file's billing cost the provider and the orders that customers placed meanwhile.
type Billing struct {
	Calls, Limited int           // calls to the provider, and the 429s among them
	Took           time.Duration // from the first intent to the last charge
	PeakMB         float64       // of load

	// For each customer's order, from its acceptance to its charge: the time, and how many of the file's rows were charged.
	Waits  []time.Duration
	Passed []int
}

// BillAtRate bills a file of healthy rows, with the payment service and the provider both limited to a rate
// of calls. A customer places an order each time that another liveEvery rows have been charged.
func BillAtRate(t testing.TB, rows, rate, liveEvery int, settings ...string) Billing {
	t.Helper()
	const rowAmount = 1999
	var (
		mu      sync.Mutex
		b       Billing
		charged int // of the file's rows
		first   time.Time
		live    struct {
			waiting bool
			since   time.Time
			charged int
		}
	)
	mock := Exec(t, nil, "provider", "--listen=127.0.0.1:0", "--provider-latency=50ms").URL() // the rig's own would keep every call
	require.Equal(t, http.StatusOK, Call(t, http.MethodPut, mock+"/mock/faults", fmt.Sprintf(`{"rate_limit":%d}`, rate)).Status)
	provider := Proxy(t, mock, func(r *http.Response) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		var intent struct{ Amount int64 }
		isCharge := r.StatusCode == http.StatusOK && strings.HasSuffix(r.Request.URL.Path, "/confirm") && json.Unmarshal(body, &intent) == nil

		mu.Lock()
		defer mu.Unlock()
		if b.Calls++; first.IsZero() && r.Request.Method == http.MethodPost {
			first = time.Now()
		}
		switch {
		case r.StatusCode == http.StatusTooManyRequests:
			b.Limited++
		case isCharge && intent.Amount == rowAmount:
			charged, b.Took = charged+1, time.Since(first)
		case isCharge:
			b.Waits, b.Passed, live.waiting = append(b.Waits, time.Since(live.since)), append(b.Passed, charged-live.charged), false
		}
	})
	p := Start(t, append(settings, "PAYONCE_PROVIDER_URL="+provider, fmt.Sprint("PAYONCE_PROVIDER_RATE=", rate))...)

	file := bytes.NewBufferString("reference,customer_id,amount,currency,payment_method,metadata.plan\n")
	for i := range rows {
		fmt.Fprintf(file, "invoice-%d,subscriber-%d,%d,USD,%s,monthly\n", i, i, rowAmount, check.Healthy)
	}
	path := filepath.Join(t.TempDir(), "charges.csv")
	require.NoError(t, os.WriteFile(path, file.Bytes(), 0o600))

	load, peak := p.Exec("load", "--file", path, "--url", p.Order.URL(), "--dead-letters-url", p.Retry.URL()), 0.0
	for ; !load.Exited(); time.Sleep(20 * time.Millisecond) {
		peak = max(peak, load.peakMB())
		mu.Lock()
		due := !live.waiting && charged >= live.charged+liveEvery && charged < rows
		if due {
			live.waiting, live.since, live.charged = true, time.Now(), charged
		}
		mu.Unlock()
		if due {
			p.Place(check.Healthy)
		}
	}
	require.Zero(t, load.Wait(), load.Output())
	testenv.Eventually(t, "the last customer's charge", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return !live.waiting
	})
	mu.Lock()
	defer mu.Unlock()
	require.Equal(t, rows, charged)
	require.NotEmpty(t, b.Passed, "no customer placed an order")
	b.PeakMB = peak
	return b
}
