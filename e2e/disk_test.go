package e2e

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/services/audit"
)

func TestTheDemoGoesOnOnceAFullDiskIsFreed(t *testing.T) {
	t.Parallel()
	demo := rig.Exec(t, quickDemo(), "demo", "--rate=0", "--provider-timeout=1m", "--data="+t.TempDir(),
		"--audit-grace=400ms", "--audit-interval=100ms").AwaitReady()
	url := demo.URL()

	// Each client sends its orders until they are accepted, as it must after a 503.
	orders := make([]*rig.Order, 120)
	var sending sync.WaitGroup
	for client := range 4 {
		sending.Go(func() {
			for i := client; i < len(orders); i += 4 {
				o := rig.NewOrder([]string{check.Healthy, check.Healthy, check.FlakyOnce}[i%3])
				testenv.Eventually(t, "an order to be accepted", func() bool {
					answer, err := o.Post(url)
					o.ID = strings.TrimPrefix(answer.Header.Get("Location"), "/v1/orders/")
					return err == nil && answer.Status == http.StatusAccepted
				})
				orders[i] = o
			}
		})
	}
	testenv.Eventually(t, "charges to be under way", func() bool { return len(demoCharges(t, demo)) >= 10 })

	demo.Limit("--fsize=0:") // every write to a file now fails
	// A call that makes the mock write, in case the payments have all stopped at the database.
	refused := rig.Call(t, http.MethodPost, url+"/provider/v1/payment_intents", "amount=500&currency=usd",
		"Authorization: Bearer sk_test_e2e", "Content-Type: application/x-www-form-urlencoded")
	require.Equal(t, http.StatusServiceUnavailable, refused.Status)
	testenv.Eventually(t, "/readyz to name the disk", func() bool {
		return strings.Contains(rig.Call(t, http.MethodGet, url+"/readyz", "").Body, "the disk under --data")
	})
	demo.Limit("--fsize=unlimited:")
	sending.Wait()
	demo.AwaitReady()

	requireAllWell := func() {
		var want []check.Charge
		for _, o := range orders {
			want = append(want, check.Charge{OrderID: o.ID, Amount: o.Amount, Currency: "usd"})
		}
		testenv.Eventually(t, "every order to be paid", func() bool {
			return len(rig.List[check.Order](t, demo.URL()+"/v1/orders?status=paid&limit=1000")) == len(orders)
		})
		require.ElementsMatch(t, want, demoCharges(t, demo))
		testenv.Eventually(t, "the audit to see every result", func() bool {
			return rig.Get[audit.Report](t, demo.URL()+"/v1/audit").Waiting[rig.Orders] == 0
		})
		awaitAudit(t, demo)
	}
	requireAllWell()
	demo.Stop()
	demo = demo.Again().AwaitReady()
	requireAllWell()
}
