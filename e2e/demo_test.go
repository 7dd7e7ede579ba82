package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// quickDemo is the settings of a demo on its embedded parts.
func quickDemo() []string {
	return rig.QuickTakeover("PAYONCE_LISTEN=127.0.0.1:0", "PAYONCE_PARTITIONS=2",
		"PAYONCE_RETRY_DELAYS=50ms,100ms", "PAYONCE_PROVIDER_TIMEOUT=1s")
}

// demoSettings leave the demo its own embedded parts, unless the suite runs on real ones.
func demoSettings(t *testing.T) []string {
	settings := quickDemo()
	if testenv.RealKafka() {
		settings = onBrokers(t)
	}
	if testenv.RealDatabase() {
		settings = append(settings, "PAYONCE_DATABASE="+testenv.DatabaseURL(t))
	}
	return settings
}

func TestTheDemosPrintedCurlLineWorksAndChargesOnce(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("needs curl")
	}
	demo := rig.Exec(t, demoSettings(t), "demo", "--rate=0").AwaitReady()
	line := regexp.MustCompile(`(?m)^ *curl .*$`).FindString(demo.Output())
	require.Contains(t, line, demo.URL())

	paste := func() check.Order {
		shell := exec.CommandContext(t.Context(), "sh", "-c", line)
		shell.Env = append(os.Environ(), "no_proxy=127.0.0.1")
		out, err := shell.Output()
		require.NoError(t, err)
		return rig.Decode[check.Order](t, rig.Answer{Body: string(out)})
	}
	id := paste().ID
	testenv.Eventually(t, "the order to be paid", func() bool {
		return rig.Get[check.Order](t, demo.URL()+"/v1/orders/"+id).Status == "paid"
	})
	require.Equal(t, id, paste().ID)
	require.Equal(t, []check.Charge{{OrderID: id, Amount: 1999, Currency: "usd"}}, demoCharges(t, demo))
	demo.Stop()
}

func demoCharges(t *testing.T, demo *rig.Process) []check.Charge {
	charges := rig.Get[[]check.Charge](t, demo.URL()+"/provider/mock/charges")
	for i := range charges {
		charges[i].Currency = strings.ToLower(charges[i].Currency)
	}
	return charges
}

func TestTheDemoWithOrdersAccountsForEachAndExits(t *testing.T) {
	t.Parallel()

	t.Run("with 0 when the provider agrees", func(t *testing.T) {
		t.Parallel()
		demo := rig.Exec(t, demoSettings(t), "demo", "--orders=100")
		require.Zero(t, demo.Wait())
		var paid, failed, dead int
		total := regexp.MustCompile(`(?m)^total .*`).FindString(demo.Output())
		_, err := fmt.Sscanf(total, "total 100 %d %d %d 0", &paid, &failed, &dead)
		require.NoError(t, err, total)
		require.Equal(t, 100, paid+failed+dead)
		require.Positive(t, failed, "the sample has several fates")
		require.Regexp(t, `check +passed: 100 orders`, demo.Output())
	})

	t.Run("with 1 when the provider shows no charges", func(t *testing.T) {
		t.Parallel()
		mock, err := url.Parse(rig.Exec(t, nil, "provider", "--listen=127.0.0.1:0").URL())
		require.NoError(t, err)
		routes := http.NewServeMux()
		routes.Handle("/", httputil.NewSingleHostReverseProxy(mock))
		routes.HandleFunc("/mock/charges", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "[]") })
		forgetful := httptest.NewServer(routes)
		t.Cleanup(forgetful.Close)

		demo := rig.Exec(t, demoSettings(t), "demo", "--orders=10", "--provider-url="+forgetful.URL)
		require.Equal(t, 1, demo.Wait())
		require.Regexp(t, `check +FAILED`, demo.Output())
	})
}

func TestOrdersAcceptedByTheDemoAllFinishChargedOnceAcrossKills(t *testing.T) {
	t.Parallel()
	// A card that fails twice has no attempt to spare for a timeout on a slow machine.
	demo := rig.Exec(t, demoSettings(t), "demo", "--rate=0", "--provider-timeout=1m", "--data="+t.TempDir())
	var orders []*rig.Order
	for range 3 {
		orders = append(orders, killUnderTraffic(t, demo)...)
		demo = demo.Again()
	}

	var want []check.Charge
	for _, o := range orders {
		if o.ID == "" { // its client got no answer, and tries again
			answer, err := o.Post(demo.URL())
			require.NoError(t, err)
			require.Equal(t, http.StatusAccepted, answer.Status, answer.Body)
			o.ID = rig.Decode[check.Order](t, answer).ID
		}
		if o.PaymentMethod != check.Declined {
			want = append(want, check.Charge{OrderID: o.ID, Amount: o.Amount, Currency: "usd"})
		}
	}
	testenv.Eventually(t, "no order to be pending", func() bool {
		return len(rig.List[check.Order](t, demo.URL()+"/v1/orders?status=pending&limit=100")) == 0
	})
	for _, o := range orders {
		status := rig.Get[check.Order](t, demo.URL()+"/v1/orders/"+o.ID).Status
		require.Equal(t, o.PaymentMethod == check.Declined, status == "failed", "%+v is %s", o, status)
	}
	require.ElementsMatch(t, want, demoCharges(t, demo))
}

// killUnderTraffic kills the demo while it is taking orders and charging them.
// It returns every order that was sent; those that were accepted have an id.
func killUnderTraffic(t *testing.T, demo *rig.Process) (orders []*rig.Order) {
	url, before := demo.AwaitReady().URL(), len(demoCharges(t, demo))
	var sending sync.WaitGroup
	var mu sync.Mutex
	for _, method := range []string{check.Healthy, check.Declined, check.FlakyOnce, check.FlakyTwice, check.LostReply} {
		sending.Go(func() {
			for range 40 {
				o := rig.NewOrder(method)
				mu.Lock()
				orders = append(orders, o)
				mu.Unlock()
				answer, err := o.Post(url)
				if err != nil || !assert.Equal(t, http.StatusAccepted, answer.Status, answer.Body) {
					return
				}
				o.ID = strings.TrimPrefix(answer.Header.Get("Location"), "/v1/orders/")
			}
		})
	}
	testenv.Eventually(t, "charges to be under way", func() bool { return len(demoCharges(t, demo)) >= before+10 })
	demo.Kill()
	sending.Wait()
	return orders
}
