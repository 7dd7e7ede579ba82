package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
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

	service := loadCompose(t, composeFile, "notify").Services["notify"]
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

func TestPaymentsFlowWhileTheShopIsDownAndEachEventArrivesLaterUnderOneID(t *testing.T) {
	t.Parallel()
	var (
		mu       sync.Mutex
		up       bool
		refused  = map[string]string{} // types, by id
		accepted = map[string]string{}
	)
	shop := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.NotContains(t, string(body), "http", "the authentication page's URL")
		webhook := check.ReadWebhook(webhookSecret, r.Header, body)
		mu.Lock()
		defer mu.Unlock()
		if up {
			accepted[webhook.ID] = webhook.Type
		} else {
			refused[webhook.ID] = webhook.Type
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(shop.Close)
	p := rig.Prepare(t)
	p.Order, p.Payment = p.Exec("order"), p.Exec("payment")
	notify := func(delay string) *rig.Process {
		return p.Exec("notify", "--webhook-url", shop.URL, "--webhook-secret", webhookSecret, "--webhook-retry-delays", delay)
	}
	waitingADay := notify("24h")
	p.AwaitReady()

	post := func(path, body string) string {
		answer := rig.Call(t, http.MethodPost, p.Order.URL()+path, body, "Idempotency-Key: "+rand.Text())
		require.Equal(t, http.StatusAccepted, answer.Status, answer.Body)
		return answer.Body
	}
	place := func(terms string) (path string) {
		placed := post("/v1/orders", `{"customer_id":"c1","amount":1999,"currency":"USD",`+terms+`}`)
		return "/v1/orders/" + rig.Decode[check.Order](t, rig.Answer{Body: placed}).ID
	}
	await := func(path, state string) {
		testenv.Eventually(t, state, func() bool { return strings.Contains(rig.Call(t, http.MethodGet, p.Order.URL()+path, "").Body, state) })
	}
	held, present := place(`"payment_method":"pm_card_refundFail","capture_method":"manual"`), place(`"payment_method":"pm_card_authenticationRequired","return_url":"https://shop.example/"`)
	disputed := place(`"payment_method":"pm_card_createDispute"`)
	await(held, `"phase":"authorized"`)
	post(held+"/capture", `{"amount":1500}`)
	await(present, `"phase":"requires_action"`)
	post(present+"/cancel", "")
	await(held, `"status":"paid"`)
	post(held+"/refunds", `{"amount":500}`)
	await(disputed, `"dispute_status":"needs_response"`)
	const key = "Authorization: Bearer sk_test_e2e"
	disputes := rig.Decode[struct{ Data []struct{ ID string } }](t, rig.Call(t, http.MethodGet, p.Provider.URL+"/v1/disputes", "", key))
	require.Equal(t, http.StatusOK, rig.Call(t, http.MethodPost, p.Provider.URL+"/v1/disputes/"+disputes.Data[0].ID+"/close", "", key).Status)

	want := []string{
		"order.authorized", "order.paid", "refund.succeeded", "refund.failed", "order.requires_action", "order.failed",
		"order.paid", "dispute.opened", "dispute.closed",
	}
	arrived := func(webhooks map[string]string) func() bool {
		return func() bool { mu.Lock(); defer mu.Unlock(); return len(webhooks) >= len(want) }
	}
	testenv.Eventually(t, "every first try", arrived(refused))
	waitingADay.Stop()
	mu.Lock()
	up = true
	mu.Unlock()
	notify("0s") // a shorter delay applies to the webhooks that wait, so the day is over
	testenv.Eventually(t, "every retry", arrived(accepted))
	mu.Lock()
	defer mu.Unlock()
	require.Equal(t, refused, accepted)
	require.ElementsMatch(t, want, slices.Collect(maps.Values(accepted)))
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
	present := buyTwice("pm_card_authenticationRequired", "Confirm the payment with your bank")
	bank, err := http.Get(base + present + "/authenticate") //nolint:noctx // it follows the redirect, as a browser does
	require.NoError(t, err)
	require.NoError(t, bank.Body.Close())
	back := rig.Call(t, http.MethodPost, bank.Request.URL.String(), "outcome=pass", "Content-Type: application/x-www-form-urlencoded")
	require.Contains(t, back.Body, "Tea shop")
	testenv.Eventually(t, "the result", func() bool { return strings.Contains(page(present), "Thank you") })
	declined := buyTwice(check.Declined, "Not paid")
	require.Equal(t, http.StatusNotFound, rig.Call(t, http.MethodPost, base+"/purchases/invoice-7", "").Status)
	require.Len(t, rig.List[check.Order](t, demo.URL()+"/v1/orders?limit=10"), 3)
	charges := rig.Get[[]check.Charge](t, demo.URL()+"/provider/mock/charges")
	require.Len(t, charges, 2)
	require.EqualValues(t, 1999, charges[0].Amount)

	claim := func(secret, id, kind string, amount int) int {
		_, status, _ := strings.Cut(kind, ".")
		body := fmt.Sprintf(`{"type":%q,"data":{"order_id":"o1","reference":%q,"status":%q,"amount":%d,"currency":"USD"}}`, kind, filepath.Base(declined), status, amount)
		signer, err := standardwebhooks.NewWebhook(secret)
		require.NoError(t, err)
		now := time.Now()
		signature, err := signer.Sign(id, now, []byte(body))
		require.NoError(t, err)
		return rig.Call(t, http.MethodPost, base+"/webhooks", body, "webhook-id: "+id, fmt.Sprint("webhook-timestamp: ", now.Unix()), "webhook-signature: "+signature).Status
	}
	assert.Equal(t, http.StatusOK, claim(webhookSecret, "msg_1", "order.failed", 1999))
	assert.Equal(t, http.StatusOK, claim(webhookSecret, "msg_1", "order.paid", 1999), "a repeated id")
	assert.Equal(t, http.StatusOK, claim(webhookSecret, "msg_2", "order.paid", 1), "another price")
	assert.Equal(t, http.StatusBadRequest, claim(strings.Repeat("evil", 8), "msg_3", "order.paid", 1999))
	for _, kind := range []string{"order.requires_action", "order.authorized", "refund.succeeded", "dispute.closed"} {
		assert.Equal(t, http.StatusOK, claim(webhookSecret, "msg_"+kind, kind, 1999), "it is no result")
	}
	require.Contains(t, page(declined), "Not paid")
}
