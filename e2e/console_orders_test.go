package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

// scheduleOrders places n orders for next week, which costs little since none reaches Kafka.
func scheduleOrders(t *testing.T, p *rig.Pipeline, n int, customer string) {
	t.Helper()
	var placing errgroup.Group
	placing.SetLimit(32)
	body := fmt.Sprintf(`{"customer_id":%q,"amount":500,"currency":"USD","payment_method":"pm_card_visa","not_before":%q}`,
		customer, time.Now().AddDate(0, 0, 7).Format(time.RFC3339))
	for i := range n {
		placing.Go(func() error {
			answer, err := rig.Try(http.MethodPost, p.Order.URL()+"/v1/orders", body, fmt.Sprintf("Idempotency-Key: %s-%d", customer, i))
			if err == nil && answer.Status != http.StatusAccepted {
				err = fmt.Errorf("status %d: %s", answer.Status, answer.Body)
			}
			return err
		})
	}
	require.NoError(t, placing.Wait())
}

func TestConsoleFindsAnyOrder(t *testing.T) {
	t.Parallel()
	p, b := startWithConsole(t)
	scheduleOrders(t, p, 1999, "Acme Ltd")
	newest := rig.NewOrder(check.Healthy)
	newest.CustomerID = "Acme Ltd"
	p.SubmitWith(newest, rig.Terms{"reference": "INV-77"})
	foreign := rig.Foreign(check.Healthy)
	p.Write(0, foreign)
	p.RequirePaidOnce(newest, foreign)
	const firstRow = "#orders tbody tr"
	search := func(b *browser, text string) {
		b.open("#/activity")
		b.await(fmt.Sprintf(`((box) => (box.value = %q, box.form.requestSubmit(), true))(document.querySelector('#search'))`, text))
	}

	b.row("a customer's newest order among 2,000 takes one search", func(_ *testing.T, b *browser) {
		b.do(chromedp.KeyEvent("/"))
		b.fill("#search:focus", "acme ltd"+kb.Enter)
		b.see(firstRow, newest.ID, "paid")
	})

	b.row("filters and pages are kept in the address", func(t *testing.T, b *browser) {
		b.choose("[name=phase]", "scheduled")
		b.see(firstRow, "scheduled")
		b.fill("[name=created_from]", "1h"+kb.Enter)
		b.await(`location.hash === '#/orders?phase=scheduled&created_from=1h&q=acme+ltd'`)
		want := rig.List[check.Order](t, p.Order.URL()+"/v1/orders?phase=scheduled&order=desc&limit=26")
		b.see(firstRow, want[0].ID)
		b.click("#next-page")
		b.see(firstRow, want[25].ID)
		b.do(chromedp.Reload())
		b.see(firstRow, want[25].ID)
		b.fill("[name=created_to]", "2020-01-31 9:30"+kb.Enter)
		b.see("#orders", "No orders match")
		b.fill("[name=created_to]", "01/02/2020"+kb.Enter)
		b.see("#orders", "2026-01-31")
	})

	b.row("a pasted id gives the order, or no such order", func(t *testing.T, b *browser) {
		byHand := chargeByHand(t, p, foreign) // the order API has no such id
		for _, pasted := range []string{`"` + newest.ID + `",`, strings.ToUpper(newest.ID), " “" + strings.ReplaceAll(newest.ID, "-", "") + "” "} {
			search(b, pasted)
			b.see(".story", "Try 1", "Paid")
			b.see("#details", "INV-77")
		}
		b.open("#/orders/" + strings.ToUpper(newest.ID))
		b.see(".story", "Try 1", "found 1 charge")
		for _, text := range []string{"inv-77", p.State(newest).ProviderRef} {
			search(b, text)
			b.see(firstRow, newest.ID)
		}
		for _, text := range []string{"'" + foreign.ID + "'", byHand} {
			search(b, text)
			b.see("#details", "Another producer")
			b.see(".heading", foreign.ID)
		}
		for _, unknown := range []string{`"` + newest.ID[:24] + `000000000000"`, "pi_nobodys", "Acme"} {
			search(b, unknown)
			b.see("#orders", "No such order")
		}
	})

	b.row("new orders push no row away from the keyboard", func(t *testing.T, b *browser) {
		b.open("#/orders")
		b.await(`((link) => (link.focus(), window.focused = link.href, true))(document.querySelector('#orders tbody tr:last-child a'))`)
		scheduleOrders(t, p, 30, "Later Ltd")
		b.refresh()
		b.see("#orders", "Show newer ones")
		b.refresh()
		b.do(chromedp.KeyEvent(kb.Tab))
		assert.Equal(t, "Acme Ltd", evaluate[string](b, `document.activeElement.innerText`))
		assert.True(t, evaluate[bool](b, `document.activeElement.closest('tr').querySelector('a').href === window.focused`))

		// The button goes when it is pressed, and the keyboard goes on from where it was.
		b.await(`(document.querySelector('.newer').focus(), true)`)
		b.do(chromedp.KeyEvent(kb.Enter))
		b.see(firstRow, "Later Ltd")
		b.do(chromedp.KeyEvent(kb.Tab))
		assert.Equal(t, "status", evaluate[string](b, `document.activeElement.name`))
	})

	b.row("an order that takes 123 s is shown as that", func(_ *testing.T, b *browser) {
		b.open("#/")
		slow := p.PlaceWith(check.Healthy, rig.Terms{"capture_method": "manual"})
		p.AwaitPhase(slow, "authorized")
		b.see("#latency", "No order was paid")
		p.SQL(fmt.Sprintf(`UPDATE orders SET created_at = '%s' WHERE id = '%s'`, time.Now().UTC().Add(-123*time.Second).Format("2006-01-02 15:04:05.000+00:00"), slow.ID))
		p.Capture(slow, slow.Amount)
		b.await(`/^Median\s*2 min \d+ s\s*95th percentile\s*2 min \d+ s$/.test(document.querySelector('#latency figcaption').innerText)`)
		b.open("#/orders/" + slow.ID)
		b.await(`/\+2 min \d+ s/.test(document.querySelector('.story .end').innerText)`)
	})
}

func TestConsoleSendsOneOrderForADoubleClick(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	url := rig.Exec(t, nil, "demo", "--listen=127.0.0.1:0", "--rate=0").AwaitReady().URL()
	b.visit(url)
	b.see("#faults", "Outage") // and the page has stopped moving
	b.mouse("#pm_card_visa", 2)
	b.see(".story", "Paid")
	assert.Len(t, rig.List[check.Order](t, url+"/v1/orders"), 1)
}
