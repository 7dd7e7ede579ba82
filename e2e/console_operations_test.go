package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
)

func TestConsoleCapturesRefundsAndCancels(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	p := rig.Prepare(t, "PAYONCE_ADMIN_KEY=the-admin-key", "PAYONCE_API_KEY=the-shops-key")
	p.Env = append(p.Env, "PAYONCE_PROVIDER_URL="+failRefundsOf(t, 111, p.Provider.URL))
	p.Order, p.Payment = p.Exec("order"), p.Exec("payment")
	p.AwaitReady()
	b.visit(p.Exec("console", "--orders-url", p.Order.URL(), "--payment-url", p.Payment.URL(), "--mock-url", p.Provider.URL).URL())
	b.fill("[name=key]", "the-admin-key"+kb.Enter)

	const submit = "dialog [type=submit]"
	offered := func(labels string) {
		t.Helper()
		b.await(fmt.Sprintf(`[...document.querySelectorAll('.story button')].map((b) => b.innerText).join() === %q`, labels))
	}
	refund := func(amount string) {
		t.Helper()
		b.click(".story .refund")
		b.fill("dialog [name=amount]", amount+kb.Enter)
	}

	// No webhooks come, so a scan must find the dispute. It has the rest of the test for that.
	b.click("#pm_card_createDispute")
	b.see(".story", "Paid")
	disputed := evaluate[string](b, `document.querySelector('.followed > .actions a').href`)

	b.click("#manual")
	b.see(".story", "waiting for a capture")
	offered("Capture,Cancel order")
	b.click("nav [href='#/orders']")
	b.see("#orders tbody tr", "authorized")
	b.click("#orders td a")
	b.click(".story .capture")
	b.fill("dialog [name=amount]", "1,500"+kb.Enter)
	b.see("dialog [role=alert]", "ambiguous")
	b.fill("dialog [name=amount]", "20"+kb.Enter)
	b.see("dialog [role=alert]", "at most the 1999", "your 20.00 USD is 2000")
	b.fill("dialog [name=amount]", "15,00")
	b.see(submit, "Capture 15.00 USD")
	b.click(submit)
	b.see(".story", "Capture requested", "Captured 15.00 USD of 19.99 USD")
	offered("Refund order")

	// A refusal leaves the dialog's key usable. Then a reply is lost, and the button is clicked twice more.
	refund("16")
	b.see("dialog [role=alert]", "1500")
	b.changeNextAnswer("/refunds", "POST", `throw new TypeError('the reply is lost')`)
	b.fill("dialog [name=amount]", "$5"+kb.Enter)
	b.see("dialog", "may or may not have been made")
	b.fill("dialog [name=amount]", "4"+kb.Enter)
	b.see("dialog", "made its refund already")
	b.fill("dialog [name=amount]", "5")
	evaluate[bool](b, `((form) => (form.requestSubmit(), form.requestSubmit(), true))(document.querySelector('dialog form'))`)
	b.see("#toasts", "Refund of 5.00 USD")
	refund("5") // another dialog is another refund
	b.see("#details", "10.00 USD")

	refund("1.11")
	b.see(".story", "Refund of 5.00 USD: succeeded", "Refund of 1.11 USD: unknown")
	b.click(".story .resolve-refund")
	b.await(`(document.querySelector('dialog [name=status]').value = 'failed') === 'failed'`)
	b.fill("dialog [name=by]", "Ann")
	b.fill("dialog [name=reason]", "not in the Dashboard"+kb.Enter)
	b.see(".story", "Refund of 1.11 USD: failed", "Resolved by Ann: not in the Dashboard")
	type moved struct{ Amount int64 }
	require.Equal(t, []moved{{500}, {500}}, rig.Get[[]moved](t, p.Provider.URL+"/mock/refunds"))

	b.click("nav [href='#/']")
	b.click("#pm_card_authenticationRequired")
	offered("Open authentication page,Cancel order")
	evaluate[bool](b, `(window.open = (url) => { window.opened = String(url); }, true)`)
	b.changeNextAnswer("/next-action", "GET", `return Response.json({url: 'javascript:alert(1)'})`)
	b.click(".story .authenticate")
	b.see("dialog", "not http or https")
	assert.True(t, evaluate[bool](b, `document.querySelector('dialog [type=submit]').disabled`))
	b.click("dialog .actions [type=button]")
	b.click(".story .authenticate")
	b.click(submit)
	b.await(`!!window.opened`)
	passed := rig.Call(t, http.MethodPost, evaluate[string](b, `window.opened`), "outcome=pass", "Content-Type: application/x-www-form-urlencoded")
	require.Contains(t, passed.Body, "payonce", "the customer is back at the console")
	b.see(".story", "Paid")

	// The page's clock is an hour ahead, so the order cannot fall due while a slow machine cancels it.
	evaluate[bool](b, `((now) => (Date.now = () => now() + 3_600_000, document.querySelector('#scheduled').click(), Date.now = now, true))(Date.now)`)
	b.see(".story", "Not to be charged before", "Waiting until it is due")
	b.click(".story .cancel")
	b.click(submit)
	b.see(".story", "Cancel requested", "canceled_by_request")
	offered("")

	p.Provider.SetFaults(`{"debit_ms": 600000}`)
	b.click("#pm_mock_debit")
	b.see(".story", "Waiting for the bank")
	offered("Cancel order")

	evaluate[string](b, fmt.Sprintf(`location.href = %q`, disputed))
	b.see(".story", "Dispute: needs response")
	offered("")
}

func TestConsoleReadsAmountsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	b.visit(rig.Exec(t, nil, "console", "--listen=127.0.0.1:0").URL())
	b.see("nav", "Orders") // so the page knows the currencies

	for currency, cases := range map[string]map[string]string{
		"USD": {
			"19.99": "1999", "19,9": "1990", "0.29": "29", ".5": "50", " 20 ": "2000", "$5": "500", "usd 5": "500", "５": "500",
			"1,234.50 USD": "123450", "1.234,50": "123450", "1\u202f234,50": "123450", "1’234.50": "123450", "1,234,567": "123456700",
			"1,234": "ambiguous", "1.000": "ambiguous", "0.125": "has 2 decimals", "1234.567": "has 2 decimals",
			"1,23,4": "odd place", "1.2.3": "odd place", "12 50": "odd place", "1,234,56": "odd place",
			"5 EUR": "in digits", "€5": "in digits", "1e3": "in digits", "": "in digits", "(5)": "in digits",
			"-5": "minus", "0.00": "above zero", "99999999999999999": "too large",
		},
		"EUR": {"12,50 €": "1250"},
		"DKK": {"kr.50": "ambiguous", "kr 50": "5000"},
		"INR": {"₹12,34,567.80": "123456780"},
		"JPY": {"1,234": "1234", "¥500.00": "500", "12.5": "has no decimals"},
		"KWD": {"1.234": "1234", "0,125": "125", "1.5": "1500", "1,234": "ambiguous"},
	} {
		for typed, want := range cases {
			got := evaluate[string](b, fmt.Sprintf(`import('./console/assets/js/lib/amount.js')
				.then(({parseAmount}) => '=' + parseAmount(%q, %q)).catch((problem) => problem.message)`, typed, currency))
			if amount, read := strings.CutPrefix(got, "="); read || want[0] <= '9' {
				assert.Equal(t, want, amount, "%q in %s", typed, currency)
			} else {
				assert.Contains(t, got, want, "%q in %s", typed, currency)
			}
		}
	}
}

// changeNextAnswer lets the page's next such request reach the server, and runs a statement in place of answering it.
func (b *browser) changeNextAnswer(pathEnd, method, statement string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`((send) => {
		window.fetch = async (url, options) => {
			const answer = await send(url, options);
			if (options.method !== %q || !url.endsWith(%q)) return answer;
			window.fetch = send;
			%s;
		};
		return true;
	})(window.fetch)`, method, pathEnd, statement))
}

// failRefundsOf stands before the provider. A refund of that amount gets a 500, which is replayed from then on, as Stripe does.
func failRefundsOf(t *testing.T, amount int, provider string) (address string) {
	target, err := url.Parse(provider)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	var stored atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if form, _ := url.ParseQuery(string(body)); r.URL.Path != "/v1/refunds" || form.Get("amount") != fmt.Sprint(amount) {
			r.Body = io.NopCloser(bytes.NewReader(body))
			proxy.ServeHTTP(w, r)
			return
		}
		if stored.Swap(true) {
			w.Header().Set("Idempotent-Replayed", "true")
		}
		http.Error(w, `{"error":{"type":"api_error"}}`, http.StatusInternalServerError)
	}))
	t.Cleanup(server.Close)
	return server.URL
}
