package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/child"
	"example.com/payonce/internal/testenv"
)

var webhookSecret = "whsec_" + strings.Repeat("shop", 8)

// The process has the compose file's command and variables.
func TestAnOperatorListsAndReplaysAWebhookThatTheShopRefused(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	var accepted atomic.Pointer[check.Webhook]
	shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if mended.Load() {
			accepted.Store(new(check.ReadWebhook(webhookSecret, r.Header, body)))
		} else {
			http.Error(w, r.RequestURI, http.StatusNotFound)
		}
	}))
	t.Cleanup(shop.Close)
	p := rig.Prepare(t)
	p.Order, p.Payment = p.Exec("order"), p.Exec("payment")

	service := loadCompose(t, "notify").Services["notify"]
	env := []string{"PAYONCE_WEBHOOK_RETRY_DELAYS=10ms"}
	for name, value := range map[string]string{"PAYONCE_WEBHOOK_URL": shop.URL + "/?token=hunter2", "PAYONCE_WEBHOOK_SECRET": webhookSecret} {
		require.Contains(t, service.Environment, name)
		env = append(env, name+"="+value)
	}
	notify := rig.Exec(t, append(env, p.Env...), service.Command...).AwaitReady()
	p.AwaitReady()
	order := p.Place(check.Healthy)
	notify.AwaitMetric(2, "payonce_webhook_attempts_total", `result="not_accepted"`)

	webhooks := func(status int, args ...string) string {
		command := p.Exec(append([]string{"webhooks"}, args...)...)
		require.Equal(t, status, command.Wait(), command.Output())
		return command.Output()
	}
	var listed string
	testenv.Eventually(t, "the dead letter", func() bool { listed = webhooks(0, "list"); return listed != "" })
	require.Regexp(t, `"order_id":"`+order.ID+`".*"the shop answered 404"`, listed)
	require.Contains(t, webhooks(2, "discard"), "--all")
	require.Contains(t, webhooks(1, "discard", "--order=another"), "no letter matches")

	mended.Store(true)
	require.Equal(t, "Replayed: 1\n", webhooks(0, "replay", "--cause=not_accepted"))
	testenv.Eventually(t, "the webhook", func() bool { return accepted.Load() != nil })
	require.NoError(t, accepted.Load().Invalid)
	require.Equal(t, order.ID, accepted.Load().Data.OrderID)
	require.Empty(t, webhooks(0, "list"))

	notify.Stop()
	require.NotRegexp(t, "hunter2|shopshop|"+shop.Listener.Addr().String()+`\b`, notify.Output()+listed)
}

func TestTheExampleShopSellsOnceThroughTheDemo(t *testing.T) {
	t.Parallel()
	address, env := reserveAddress(t), "PAYONCE_WEBHOOK_SECRET="+webhookSecret
	base := "http://" + address
	demo := rig.Exec(t, append(quickDemo(), env), "demo", "--rate=0", "--webhook-url", base+"/webhooks", "--webhook-retry-delays=1s").AwaitReady()
	binary := filepath.Join(t.TempDir(), "shop")
	require.NoError(t, child.Build{Package: "../examples/shop", Output: binary, Flags: []string{"-ldflags=-s -w"}}.Run(t.Context()))
	shop, err := child.Start(child.Command{Program: binary, Args: []string{"-listen", address, "-orders-url", demo.URL()}, Env: []string{env}})
	require.NoError(t, err)
	t.Cleanup(shop.Kill)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	require.NoError(t, shop.AwaitOK(ctx, base))

	page := func(path string) string { return rig.Call(t, http.MethodGet, base+path, "").Body }
	buyTwice := func(card, want string) (path string) {
		path = regexp.MustCompile(`action="(.*?)"`).FindStringSubmatch(page("/"))[1]
		form := url.Values{"name": {"<b>Ann"}, "payment_method": {card}, "amount": {"1"}}.Encode()
		for range 2 {
			answer := rig.Call(t, http.MethodPost, base+path, form, "Content-Type: application/x-www-form-urlencoded")
			require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		}
		testenv.Eventually(t, want, func() bool { return strings.Contains(page(path), want) })
		return path
	}
	buyTwice(check.Healthy, "Thank you, &lt;b&gt;Ann.")
	declined := buyTwice(check.Declined, "Not paid")
	require.Equal(t, http.StatusNotFound, rig.Call(t, http.MethodPost, base+"/purchases/invoice-7", "").Status)
	require.Len(t, rig.List[check.Order](t, demo.URL()+"/v1/orders?limit=10"), 2)
	charges := rig.Get[[]check.Charge](t, demo.URL()+"/provider/mock/charges")
	require.Len(t, charges, 1)
	require.EqualValues(t, 1999, charges[0].Amount)

	claim := func(secret, id, status string, amount int) int {
		body := fmt.Sprintf(`{"type":"order.%s","data":{"reference":%q,"status":%[1]q,"amount":%[3]d,"currency":"USD"}}`, status, filepath.Base(declined), amount)
		signer, err := standardwebhooks.NewWebhook(secret)
		require.NoError(t, err)
		now := time.Now()
		signature, err := signer.Sign(id, now, []byte(body))
		require.NoError(t, err)
		return rig.Call(t, http.MethodPost, base+"/webhooks", body, "webhook-id: "+id, fmt.Sprint("webhook-timestamp: ", now.Unix()), "webhook-signature: "+signature).Status
	}
	assert.Equal(t, http.StatusOK, claim(webhookSecret, "msg_1", "failed", 1999))
	assert.Equal(t, http.StatusOK, claim(webhookSecret, "msg_1", "paid", 1999), "a repeated id")
	assert.Equal(t, http.StatusOK, claim(webhookSecret, "msg_2", "paid", 1), "another price")
	assert.Equal(t, http.StatusBadRequest, claim(strings.Repeat("evil", 8), "msg_3", "paid", 1999))
	require.Contains(t, page(declined), "Not paid")
}
