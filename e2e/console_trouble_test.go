package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

// unpluggable stands before a server, and drops every connection while it is unplugged.
func unpluggable(t *testing.T, target string) (address string, unplugged *atomic.Bool) {
	to, err := url.Parse(target)
	require.NoError(t, err)
	proxy, unplugged := httputil.NewSingleHostReverseProxy(to), new(atomic.Bool)
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if unplugged.Load() {
			panic(http.ErrAbortHandler)
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL, unplugged
}

func TestConsoleTellsTheTruthInTrouble(t *testing.T) {
	t.Parallel()
	const key = "the-admin-key"
	b := openBrowser(t)
	p := rig.Start(t)
	paid := p.Place(check.Healthy)
	p.RequirePaidOnce(paid)
	blindAudit := p.Exec("audit", "--serve", "--audit-interval=200ms", "--orders-url", p.Order.URL(), "--provider-url=http://"+rig.DeadEnd(t))
	payment, paymentUnplugged := unpluggable(t, p.Payment.URL())
	console, offline := unpluggable(t, p.Exec("console", "--admin-key", key,
		"--orders-url", p.Order.URL(), "--payment-url", payment, "--retry-url", p.Retry.URL(), "--audit-url", blindAudit.URL()).URL())
	b.visit(console)
	b.fill("[name=key]", key+kb.Enter)

	type charging struct {
		Paused bool
		By     string
	}
	pause := func(t *testing.T, by, reason string) {
		answer := rig.Call(t, http.MethodPut, p.Payment.URL()+"/v1/charging", fmt.Sprintf(`{"paused":true,"by":%q,"reason":%q}`, by, reason))
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	}
	now := func(t *testing.T) charging { return rig.Get[charging](t, p.Payment.URL()+"/v1/charging") }
	const submit, closeDialog = "dialog [type=submit]", "dialog .actions [type=button]"

	b.row("a provider that the audit cannot read gives no zero", func(t *testing.T, b *browser) {
		b.see("#provider.good", "answering")
		b.see("#twice", "Unknown", "provider")
		assert.False(t, b.has(".tile.good"))
	})

	b.row("an outage with three orders waiting is not green", func(t *testing.T, b *browser) {
		p.Provider.SetFaults(`{"outage": true}`)
		waiting := p.PlaceMany(3, check.Healthy)
		b.see("#outage", "The payment provider is")
		assert.True(t, b.has("#provider.bad"))
		p.Provider.SetFaults(`{}`)
		p.RequirePaidOnce(waiting...)
		b.refresh()
		b.awaitGone("#outage")
	})

	b.row("a dialog neither replaces nor lifts a pause that it has not shown", func(t *testing.T, b *browser) {
		b.click(".pause")
		b.see("dialog", "Charging is on")
		pause(t, "Bob", "wrong prices")
		b.sign("Ann", "a drill")
		b.see("dialog", "Paused by Bob", "wrong prices", "Replace this pause")
		assert.Equal(t, charging{true, "Bob"}, now(t))
		b.click(closeDialog)

		b.click("#paused button")
		b.see("dialog", "Paused by Bob")
		pause(t, "Cy", "a stolen key")
		b.click(submit)
		b.see("dialog", "Paused by Cy", "a stolen key")
		assert.Equal(t, charging{true, "Cy"}, now(t))
		b.click(closeDialog)
	})

	b.row("a pause is not forgotten while the payment service cannot be reached", func(t *testing.T, b *browser) {
		b.see("#paused", "Paused by Cy")
		paymentUnplugged.Store(true)
		b.refresh()
		b.see("#charging-unknown", "is unknown", "Paused by Cy")
		b.see("#provider", "unknown")
		assert.False(t, b.has(".good:not(figure *)"), "a chart's legend is the only green")
		paymentUnplugged.Store(false)
		b.refresh()
		b.click("#paused button")
		b.sign("Ann", "the key is replaced")
		b.awaitGone("dialog")
		assert.False(t, now(t).Paused)
	})

	b.row("a dialog outlasts the end of the session, and a dropped network", func(t *testing.T, b *browser) {
		b.open("#/orders/" + paid.ID)
		b.click(".story .refund")
		b.fill("dialog [name=amount]", "5")
		b.fill("dialog [name=reason]", "a torn box")
		evaluate[bool](b, `sessionStorage.setItem('key', 'yesterdays-key'), document.querySelector('dialog form').requestSubmit(), true`) // before a poll notices
		b.see("#sign-in-again", "Sign in again")
		b.fill("#sign-in-again [name=key]", key+kb.Enter) // only the topmost dialog can take the focus
		b.awaitGone("#sign-in-again")
		b.see("dialog", "signed out, so nothing was changed")

		offline.Store(true)
		b.click(submit)
		b.see("dialog", "no connection")
		b.see("#offline", "keeps trying")
		b.see(".story", "Result unknown")
		assert.NotRegexp(t, "TypeError|No result yet", evaluate[string](b, `document.body.innerText`))

		offline.Store(false)
		b.click(submit)
		b.see(".story", "Refund of 5.00 USD: succeeded")
		assert.False(t, b.has("#offline"))
		assert.Equal(t, []int64{500}, p.Refunded(paid))

		b.open("#/activity")
		b.see("#activity tbody tr", "Ann\tAsked for a refund", "5.00 USD\ta torn box")
		b.see("#activity", "Ann\tResumed charging", "Cy\tPaused charging", "Bob\tPaused charging")
	})
}
