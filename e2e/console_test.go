package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/services/audit"
)

func TestConsoleTakesABrokenOrderFromTheDLQToPaidOnce(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	url := rig.Exec(t, nil, "demo", "--listen=127.0.0.1:0", "--rate=0", "--retry-delays=50ms,100ms", "--deployment=shop",
		"--audit-interval=100ms", "--audit-grace=10s").
		AwaitReady().URL()
	charges := func() []check.Charge { return rig.Get[[]check.Charge](t, url+"/provider/mock/charges") }

	b.visit(url)
	b.fill("#reference", "INV 7/a")
	b.click("#pm_mock_broken")
	b.see(".story", "Accepted", "Reference INV 7/a", "payment-retry-0", "payment-retry-1", "processing_error", "Dead letter", "Waiting for an operator")
	b.see("[data-stage=payment-dlq]", "1 open")
	require.Empty(t, charges())

	b.click("#healed")
	b.click(".story .replay")
	b.await(`document.querySelector('#healed').ariaChecked === 'true'`)
	b.fill("dialog [name=reason]", "the issuer is back"+kb.Enter)
	b.see(".story", "Replayed", "Paid", "found 1 charge at")
	b.click(".again")
	b.see("#repeated", "Sent 2 times")
	b.see("#twice.good", "\n0\n", "of 1 at the provider")
	b.see("#lost.good", "\n0\n", "of 1 accepted")
	require.Len(t, charges(), 1)
	assert.EqualValues(t, 1999, charges()[0].Amount)

	// It takes minutes of idleness to get here, so the report is aged on its way to the page.
	evaluate[bool](b, `((send) => {
		window.fetch = async (url, options) => {
			const answer = await send(url, options);
			if (url.endsWith('/refresh')) window.fetch = send;
			if (!url.endsWith('/v1/audit')) return answer;
			const report = await answer.json();
			Object.assign(report.sources.find((s) => s.name === 'provider'), { resting: true, behind_seconds: 300, read_through: new Date(Date.now() - 300_000) });
			return Response.json(report);
		};
		return true;
	})(window.fetch)`)
	b.see("#twice", "As of 5 min ago")
	b.see(".story", "as of 5 min ago")
	assert.False(t, evaluate[bool](b, `!!document.querySelector('.tile.good')`))
	require.Zero(t, rig.Get[audit.Report](t, url+"/v1/audit").Refreshed, "an open page asks for no refresh")
	b.click("#resting button")
	testenv.Eventually(t, "the refresh", func() bool { return !rig.Get[audit.Report](t, url+"/v1/audit").Refreshed.IsZero() })
	b.see("#twice.good", "of 1 at the provider")

	b.click(".story p a[href*=dead-letters]")
	b.see("#history", "Replay by console", "the issuer is back")

	// The zero above can be something else.
	again := rig.Call(t, http.MethodPost, url+"/provider/v1/payment_intents",
		"amount=1999&currency=usd&payment_method=pm_card_visa&confirm=true&metadata[order_id]="+charges()[0].OrderID,
		"Authorization: Bearer sk_test_e2e", "Content-Type: application/x-www-form-urlencoded")
	require.Equal(t, http.StatusOK, again.Status, again.Body)
	b.click("nav [href='#/audit']")
	b.see("#twice.bad", "\n1\n")
	b.see("#findings", charges()[0].OrderID, "INV 7/a", "charged it 2 times")

	first := charges()[0].OrderID
	b.click("nav [href='#/']")
	b.fill("#reference", "INV 7/a")
	b.click("#pm_card_visa")
	b.see("#refused", "Refused with 409", first)
	b.fill("#search", "INV 7/a"+kb.Enter)
	b.see("#orders", first, "paid")
	b.click("nav [href='#/orders']")
	b.choose("[name=status]", "pending")
	b.see("#orders", "No orders match")
	b.open("#/orders?reference=INV+7/a")
	b.click("#orders td a")
	b.see("#details", "INV 7/a", "pi_")

	// Only the provider knows that this one was for the same invoice.
	again = rig.Call(t, http.MethodPost, url+"/provider/v1/payment_intents",
		"amount=1999&currency=usd&payment_method=pm_card_visa&confirm=true&metadata[order_id]=second&metadata[reference]=INV+7/a&metadata[deployment]=shop",
		"Authorization: Bearer sk_test_e2e", "Content-Type: application/x-www-form-urlencoded")
	require.Equal(t, http.StatusOK, again.Status, again.Body)
	b.click("nav [href='#/audit']")
	b.see("#findings", `Reference "INV 7/a" was paid twice: by order `+first+" and by order second.")
	b.see("#twice.bad", "\n2\n")
}

func TestConsoleShowsMarkupAndEscapesAsTextAndActsInBulk(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	p := rig.Start(t)
	console := p.Exec("console", "--orders-url", p.Order.URL(), "--retry-url", p.Retry.URL()).URL()
	const markup = `<img class=planted src=x onerror=alert(1)>`
	const hostile, shown = markup + "\x1b[31m\u202e", markup + `\x1b[31m\u202e`

	order := rig.NewOrder(check.Broken)
	order.CustomerID = markup
	place := func(key string, fields map[string]any) string {
		maps.Copy(fields, map[string]any{"customer_id": order.CustomerID, "amount": order.Amount, "currency": order.Currency})
		body, err := json.Marshal(fields)
		require.NoError(t, err)
		answer := rig.Call(t, http.MethodPost, p.Order.URL()+"/v1/orders", string(body), "Idempotency-Key: "+key)
		require.Equal(t, http.StatusAccepted, answer.Status, answer.Body)
		return rig.Decode[check.Order](t, answer).ID
	}
	order.ID = place("broken", map[string]any{
		"payment_method": order.PaymentMethod, "reference": "INV" + markup, "metadata": map[string]string{"<b>plan</b>": markup},
	})
	letter := p.AwaitLetter(order)
	testenv.Produce(t, p.Kafka, &kgo.Record{
		Topic: p.Kafka.Name(rig.DLQ), Key: []byte(hostile), Value: []byte("<b>not Avro</b>"),
		Headers: []kgo.RecordHeader{{Key: "note" + hostile, Value: []byte("value" + hostile)}, {Key: "payonce-error", Value: []byte(hostile)}},
	})
	var letters []rig.Letter
	testenv.Eventually(t, "both letters", func() bool { letters = p.Letters(""); return len(letters) == 2 })
	asText := func(selector string, texts ...string) {
		t.Helper()
		b.see(selector, texts...)
		assert.False(t, evaluate[bool](b, `!!document.querySelector('.planted')`))
	}

	b.visit(console)
	b.see("#twice", "Unknown", "Without the audit")
	b.do(chromedp.KeyEvent("/"))
	b.fill("#search:focus", order.ID+kb.Enter)
	asText("#details", markup, fmt.Sprintf("10,%03d.%02d USD", order.Amount/100%1000, order.Amount%100), "INV"+markup, "<b>plan</b>: "+markup)
	b.visit(console + "/#/dead-letters/" + letter.ID)
	asText("#content", "INV"+markup, "<b>plan</b>: "+markup, "provider_customer")
	b.visit(console + "/#/orders/" + place("declined", map[string]any{"payment_method": check.NoFunds}))
	b.see(".story", "this card may work later")
	b.see("#details", "try_again_later")
	b.visit(console + "/#/orders/" + place("unknown", map[string]any{"payment_method": check.Healthy, "provider_customer": "cus_gone"}))
	b.see(".story", "provider_customer_unknown", "does not know the customer")
	b.see("#details", "cus_gone")
	b.visit(console + "/#/dead-letters/" + letters[0].ID)
	asText("#failure", shown)
	asText("#record", "note"+shown, "value"+shown)
	asText("#content", "cannot be decoded", "3c 62 3e", "<b>not Avro</b>")

	b.click("nav [href='#/dead-letters']")
	asText("#letters", shown, order.ID)
	b.click("#groups [href*=retryable_decline]")
	b.await(`document.querySelector('#letters [name=cause]').value === 'retryable_decline'`)
	b.click(".discard-many")
	b.see("dialog", "Dry run: 1 letter")
	require.Len(t, p.Letters(""), 2)
	b.click("dialog [type=submit]")
	b.see("#jobs", "1 of 1")
	p.RequireFailedUncharged(order)
	assert.Equal(t, letters[:1], p.Letters(""), "the letter outside the filter")

	p.Retry.Kill()
	b.see("main", "The retry service is not answering")
}

func TestConsoleDiscardsOnlyWhatItShowedAndStartsOneJobAfterALostReply(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	p := rig.Start(t)
	taken, shown := p.AwaitLetter(p.Place(check.Broken)), p.Place(check.Broken)
	p.AwaitLetter(shown)
	b.visit(p.Exec("console", "--retry-url", p.Retry.URL()).URL() + "/#/dead-letters")
	b.click(".discard-many")
	b.see("dialog", "Dry run: 2 letters")

	// The count is the same as before, but one of the letters is new.
	p.Discard(taken)
	unseen := p.AwaitLetter(p.Place(check.Broken))
	b.changeNextAnswer("/discard", "POST", `throw new TypeError('the reply is lost')`)
	b.click("dialog [type=submit]")
	b.see("dialog", "may or may not have been made")
	p.RequireFailedUncharged(shown)
	b.click("dialog [type=submit]")
	b.see("#toasts", "Job 1 has started", "came after the dry run: 1")

	assert.Len(t, rig.Get[struct{ Items []any }](t, p.Retry.URL()+"/v1/dead-letters/jobs").Items, 1)
	assert.Equal(t, []rig.Letter{unseen}, p.Letters(""))
}

func TestConsoleResolvesAnOrderThatWasChargedByHand(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	p := rig.Start(t)
	order := p.Place(check.Broken)
	letter := p.AwaitLetter(order)
	intent := chargeByHand(t, p, order)

	b.visit(p.Exec("console", "--retry-url", p.Retry.URL()).URL() + "/#/dead-letters/" + letter.ID)
	b.see("#failure", "no charge known")
	b.click(".discard")
	b.click("dialog [type=submit]")
	b.see("dialog", "payonce dlq resolve")
	b.click("dialog .actions [type=button]")
	b.see("#failure", "charged_elsewhere", "may have moved")

	b.click(".resolve")
	b.await(`(document.querySelector('dialog [name=outcome]').value = 'paid') === 'paid'`)
	b.click("dialog [type=submit]")
	b.see("dialog [role=alert]", "provider_ref")
	b.fill("dialog [name=provider_ref]", intent)
	b.fill("dialog [name=reason]", "paid by phone"+kb.Enter)
	b.see("#history", "Resolve as paid ("+intent+") by console: settled", "paid by phone")
	p.RequirePaidOnce(order)
}

func TestConsoleNeedsItsKeyAndServesNoOtherSite(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	const key = "the-admin-key"
	demo := rig.Exec(t, nil, "demo", "--listen=127.0.0.1:0", "--rate=0", "--admin-key", key, "--log-level=debug").AwaitReady()
	paused := func(url string) bool {
		answer := rig.Call(t, http.MethodGet, url+"/v1/charging", "", "Authorization: Bearer "+key)
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		return rig.Decode[struct{ Paused bool }](t, answer).Paused
	}

	b.visit(demo.URL())
	b.fill("[name=key]", "a-guess"+kb.Enter)
	b.see("#sign-in", "not the admin key")
	b.fill("[name=key]", key+kb.Enter)
	b.click(".pause")
	b.fill("dialog [name=reason]", "wrong prices"+kb.Enter)
	b.see("#paused", "wrong prices")
	require.True(t, paused(demo.URL()))
	b.click("#paused button")
	b.click("dialog [type=submit]")
	b.see(".heading", "Pause charging")
	require.False(t, paused(demo.URL()))
	assert.NotContains(t, evaluate[string](b, `location.href + document.cookie + JSON.stringify([localStorage, performance.getEntries()])`), key)
	assert.NotContains(t, demo.Output(), key)
	b.click(".sign-out")
	b.see("#sign-in", "Admin key")

	// Without a key, only the origin and the Host name stand between another site and the services.
	open := rig.Exec(t, nil, "demo", "--listen=127.0.0.1:0", "--rate=0").AwaitReady().URL()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!doctype html><p>Another site") }))
	defer site.Close()
	jobs := func() []any { return rig.Get[struct{ Items []any }](t, open+"/v1/dead-letters/jobs").Items }
	try := func(base string) string {
		return evaluate[string](b, fmt.Sprintf(`(async (api) => {
			await fetch(api + '/replay', {method: 'POST', mode: 'no-cors', body: '{"all":true}'}).catch(() => {});
			return fetch(api).then((answer) => String(answer.status), () => 'blocked');
		})(%q)`, base+"/console/api/retry/v1/dead-letters"))
	}
	foreign := func(url string) string { return strings.Replace(url, "127.0.0.1", otherSite, 1) }

	b.visit(foreign(site.URL))
	assert.Equal(t, "blocked", try(open))
	b.visit(foreign(open))
	b.see("body", "Host name is not allowed")
	assert.Equal(t, "403", try(foreign(open)))
	require.Empty(t, jobs())

	b.visit(open)
	assert.Equal(t, "200", try(open), "the same requests from the console's own page")
	assert.Len(t, jobs(), 1)
}

func TestConsoleNamesAnAlarmsCauseAndItsCommand(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	p := rig.Start(t)
	restore := p.Dump()
	p.RequirePaidOnce(p.Place(check.Healthy))
	b.visit(p.Exec("console", "--orders-url", p.Order.URL(), "--retry-url", p.Retry.URL()).URL())
	b.see("main", "Overview")
	require.False(t, strings.Contains(evaluate[string](b, `document.body.innerText`), "recover"))

	restore()
	b.see(".alarm", "database has gone back in time", "payonce recover")
	p.Recover()
	b.await(`!document.querySelector('.alarm')`)
}

func TestConsoleScreenshot(t *testing.T) {
	path := os.Getenv("PAYONCE_TEST_SCREENSHOT")
	if path == "" {
		t.Skip("takes a minute to draw the README's picture: set PAYONCE_TEST_SCREENSHOT to the file to write")
	}
	b := openBrowser(t)
	b.do(chromedp.EmulateViewport(1440, 1064))
	b.visit(rig.Exec(t, nil, "demo", "--listen=127.0.0.1:0", "--rate=40", "--provider-latency=50ms").AwaitReady().URL())
	b.click("#pm_mock_flaky_2")
	b.see(".story", "found 1 charge")
	b.click(".again")
	time.Sleep(40 * time.Second) // the charts fill in real time
	picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
	require.NoError(t, err)
	require.Less(t, len(picture), 300_000)
	require.NoError(t, os.WriteFile(path, picture, 0o644))
}
