package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// A provider that is not the right one, or that answers oddly, fails no good order.

// wrongAccount is a second mock, at which none of the shop's payment methods exists.
func wrongAccount(t *testing.T) (flag string) {
	mock, err := url.Parse(rig.Exec(t, nil, "provider", "--listen", "127.0.0.1:0").URL())
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(mock)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.WriteHeader(http.StatusBadRequest)
			_, _ = w.Write([]byte(`{"error":{"type":"invalid_request_error","code":"resource_missing","param":"payment_method"}}`))
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return "--provider-url=" + server.URL
}

func TestAKeyForTheWrongAccountFailsNoOrder(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	p.Order = p.Exec("order")
	wrong := wrongAccount(t)

	// A new ledger cannot tell that the key is wrong, so its orders wait.
	backlog := p.PlaceMany(10, check.Healthy)
	p.Payment = p.Exec("payment", wrong)
	p.Payment.AwaitMetric(len(backlog), "payonce_payment_setbacks_total", `cause="key_refused"`)
	p.Payment.Stop()
	p.Payment = p.Exec("payment")
	p.RequirePaidOnce(backlog...)
	p.Payment.Stop()

	backlog = p.PlaceMany(10, check.Healthy)
	for _, args := range [][]string{{"payment", wrong}, {"retry", wrong}, {"payment", "--deployment=staging"}} {
		refused := p.Exec(args...)
		require.Equal(t, 1, refused.Wait(), args)
		require.Contains(t, refused.Output(), "this ledger belongs to another")
		require.Contains(t, refused.Output(), "payonce bind")
	}
	p.Payment = p.Exec("payment", "--provider-key=sk_test_rotated")
	p.RequirePaidOnce(backlog...)
	p.Payment.Stop()

	bind := p.Exec("bind", "--deployment=staging")
	require.Zero(t, bind.Wait(), bind.Output())
	p.Payment = p.Exec("payment", "--deployment=staging")
	p.RequirePaidOnce(p.Place(check.Healthy))
	p.RequireNoDetours()
}

func TestA4xxToEveryConfirmIsAnOutage(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	p.Provider.SetFaults(`{"confirm_status": 424}`)
	orders := p.PlaceMany(3, check.Healthy)
	for _, o := range orders {
		testenv.Eventually(t, "more tries than an order has attempts, or a detour", func() bool {
			return len(p.Provider.Calls(rig.Confirm, o)) > 3 || len(p.Seen(rig.Retry0)) > 0
		})
	}
	p.RequireNoDetours()
	p.Provider.SetFaults(`{}`)
	p.RequirePaidOnce(orders...)
}

func TestAChargeThatIsDeclinedAfterLongProcessingFailsByItself(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, "PAYONCE_RECONCILE_INTERVAL=100ms")
	o := rig.NewOrder("pm_mock_slow_declined")
	// The provider starts on the last confirm only once the order is a dead letter.
	confirm, letter := deadLetterInDoubt(p, o, func() { p.Submit(o) })
	require.True(t, letter.InDoubt)
	p.Provider.SetFaults(`{"slow_ms": 500}`)
	confirm.Deliver()

	p.RequireFailedUncharged(o)
	require.Equal(t, "insufficient_funds", rig.Get[map[string]any](t, p.Order.URL()+"/v1/orders/"+o.ID)["failure_code"])
	testenv.Eventually(t, "the letter to close", func() bool { return len(p.Letters("")) == 0 })
}

func TestAPersonClosesTheLettersOfADemoWhoseMockHasForgottenThem(t *testing.T) {
	t.Parallel()
	p := rig.Parts(t)
	settings := slices.DeleteFunc(slices.Clone(p.Env), func(s string) bool { return strings.HasPrefix(s, "PAYONCE_PROVIDER_URL=") })
	demo := rig.Exec(t, settings, "demo", "--rate=0").AwaitReady()
	p.Order, p.Retry = demo, demo
	o := p.Place(check.Broken)
	letter := p.AwaitLetter(o)
	demo.Stop()

	demo = demo.Again().AwaitReady()
	p.Order, p.Retry = demo, demo
	discard := p.Exec("dlq", "--url", demo.URL(), "discard", letter.ID)
	require.NotZero(t, discard.Wait())
	require.Contains(t, discard.Output(), "dlq resolve")
	require.Equal(t, "pending", p.Status(o))

	resolve := p.Exec("dlq", "--url", demo.URL(), "resolve", letter.ID, "--outcome=failed", "--reason=the mock was restarted")
	require.Zero(t, resolve.Wait(), resolve.Output())
	p.RequireFailedUncharged(o)
	require.Empty(t, p.Letters(""))
}

func TestDiscardingALetterWhoseSchemaIsUnknownEndsOnlyItsOwnOrder(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	const unknownSchema = 9999
	lost, live := rig.Foreign(check.Healthy), p.Place(check.Broken)
	liveLetter := p.AwaitLetter(live)
	for _, value := range []struct {
		of    *rig.Order
		bytes []byte
	}{
		{lost, rig.Avro(unknownSchema, lost.Fields()...)},
		{live, rig.Avro(unknownSchema, "junk")},
		{live, rig.Avro(unknownSchema, lost.Fields()...)},
		{live, nil},
	} {
		record := p.Records(0, value.of)[0]
		record.Value = value.bytes
		p.Produce(record)
	}
	testenv.Eventually(t, "four undecodable letters", func() bool { return len(p.Letters("cause=undecodable")) == 4 })
	for _, letter := range p.Letters("cause=undecodable") {
		p.Discard(letter)
	}
	p.RequireFailedUncharged(lost)
	require.Empty(t, p.Provider.Calls(rig.Confirm, lost))

	p.Provider.SetFaults(`{"healed": true}`)
	p.Replay(liveLetter)
	p.RequirePaidOnce(live)
}
