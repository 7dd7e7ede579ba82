package limits

import (
	"flag"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
)

var recoverOrders = flag.Int("recover-orders", 20_000, "orders that BenchmarkRecover pays first; the last 10,000 are then lost")

// BenchmarkRecover restores a dump that lacks the last orders of a busy pipeline. Each round restores it again.
func BenchmarkRecover(b *testing.B) {
	const lost = 10_000
	p := rig.Prepare(b, "PAYONCE_PARTITIONS=12", "PAYONCE_DATABASE_CONNECTIONS=10")
	mock := rig.Exec(b, nil, "provider", "--listen=127.0.0.1:0").URL() // the rig's own would note every call
	p.Env = append(p.Env, "PAYONCE_PROVIDER_URL="+mock)
	p.Order, p.Payment = p.Exec("order"), p.Exec("payment")
	p.AwaitReady()
	pay := func(orders int) {
		load := exec.CommandContext(b.Context(), rig.Binary(b), "load", "--url", p.Order.URL(), "--provider-url", mock, fmt.Sprint("--orders=", orders))
		out, err := load.CombinedOutput()
		require.NoError(b, err, "%s", out)
	}
	pay(*recoverOrders - lost)
	restore := p.Dump()
	pay(lost)
	p.Order.Stop()
	p.Payment.Stop()
	require.Equal(b, http.StatusOK, rig.Call(b, http.MethodPut, mock+"/mock/faults", `{"rate_limit": 25}`).Status)

	var seconds, megabytes []float64
	for b.Loop() {
		restore()
		began := time.Now()
		run := p.Exec("recover").Cap()
		megabytes, seconds = append(megabytes, run.AwaitPeakMB()), append(seconds, time.Since(began).Seconds())
		require.Equal(b, lost, strings.Count(run.Output(), "\norder_restored "))
		require.Equal(b, lost, strings.Count(run.Output(), "\npayment_restored "))
	}
	b.Log("seconds:", seconds, "MB:", megabytes)
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	b.ReportMetric(median(seconds), "recover-s")
	b.ReportMetric(median(megabytes), "recover-MB")
}
