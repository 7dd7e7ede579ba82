package rig

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
)

// Resumption is what it cost to find the provider's rate limit.
type Resumption struct {
	Limited, LimitedEarly int64 // 429s in all, and in the first ten seconds
	Took                  time.Duration
}

// ResumeAtLimit resumes charging with a backlog, at a provider that takes 25 calls a second, and waits until all is charged.
func ResumeAtLimit(t testing.TB, waiting int) Resumption {
	t.Helper()
	var limited, charged atomic.Int64
	mock := Exec(t, nil, "provider", "--listen=127.0.0.1:0", "--provider-latency=50ms").URL()
	p := Prepare(t, "PAYONCE_PROVIDER_URL="+Proxy(t, mock, func(r *http.Response) {
		if r.StatusCode == http.StatusTooManyRequests {
			limited.Add(1)
		} else if r.StatusCode == http.StatusOK && strings.HasSuffix(r.Request.URL.Path, "/confirm") {
			charged.Add(1)
		}
	}))
	p.Payment = p.Exec("payment", "--start-paused").AwaitReady()
	orders := make([]*Order, waiting)
	for i := range orders {
		orders[i] = Foreign(check.Healthy)
	}
	p.Write(0, orders...)
	p.Payment.AwaitMetric(min(waiting, 1000), "payonce_payments_waiting")

	require.Equal(t, http.StatusOK, Call(t, http.MethodPut, mock+"/mock/faults", `{"rate_limit":25}`).Status)
	require.Equal(t, http.StatusOK, Call(t, http.MethodPut, p.Payment.URL()+"/v1/charging", `{"paused":false}`).Status)
	var run Resumption
	for began := time.Now(); charged.Load() < int64(waiting); time.Sleep(20 * time.Millisecond) {
		if run.Took, run.Limited = time.Since(began), limited.Load(); run.Took < 10*time.Second {
			run.LimitedEarly = run.Limited
		}
		require.Less(t, run.Took, time.Minute+time.Duration(waiting)*time.Second/5, "waiting for the charges")
	}
	return run
}
