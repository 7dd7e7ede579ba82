package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/services/audit"
)

func TestConsoleGetsFromADoubleChargeBackToGreen(t *testing.T) {
	t.Parallel()
	p, b := startWithConsole(t)
	url := p.Order.URL()
	var harmless []*rig.Order
	for range 100 {
		harmless = append(harmless, rig.Foreign(check.Healthy))
	}
	p.Write(0, append(harmless, harmless...)...)
	twice, twenty := p.Place(check.Healthy), p.Place(check.Healthy)
	p.AwaitResults(append(harmless, twice, twenty)...)
	var second string

	b.row("a double charge comes before 100 harmless findings", func(t *testing.T, b *browser) {
		b.open("#/audit")
		b.see("#other", "\n100\n")
		second = chargeByHand(t, p, twice)
		b.see("#twice.bad", "\n1\n")
		b.see("#findings tbody tr", "Charged twice", twice.ID)
		b.see("#findings", "101 open")

		var seen []string
		for range 4 {
			seen = append(seen, b.nextPage("#findings")...)
		}
		assert.Len(t, slices.Compact(slices.Sorted(slices.Values(seen))), 100)
		b.await(`document.querySelectorAll('#findings tbody tr').length === 1`)

		evaluate[bool](b, `(URL.createObjectURL = (file) => (file.text().then((text) => { window.exported = text; }), location.href), true)`)
		evaluate[bool](b, `(HTMLAnchorElement.prototype.click = () => delete HTMLAnchorElement.prototype.click, true)`) // no file is saved
		b.click(".export")
		b.await(`!!window.exported`)
		lines := strings.Split(strings.TrimSpace(evaluate[string](b, `window.exported`)), "\n")
		require.Len(t, lines, 102)
		assert.Contains(t, lines[1], twice.ID)
	})

	b.row("the story and the finding agree, and name each of 20 charges", func(_ *testing.T, b *browser) {
		charges := []string{p.State(twenty).ProviderRef}
		for range 19 {
			charges = append(charges, chargeByHand(t, p, twenty))
		}
		b.open("#/orders/" + twenty.ID)
		b.see(".story", "found 20 charges", "20 times")
		b.see("#charges", charges...)
		b.click(".story .notice a")
		b.see("#finding", "20 times")
		b.see("#charges", charges...)
	})

	b.row("the order's own refund is not mistaken for that of an extra charge", func(_ *testing.T, b *browser) {
		b.click(".story .refund")
		b.see("dialog", "leaves its extra charge")
		b.fill("dialog [name=amount]", "5")
		b.sign("Cy", "a torn box")
		b.see(".story", "Refund of 5.00 USD: succeeded")
		b.click(".refund-charge")
		b.see("dialog", "5.00 USD of the order itself has been refunded")
		b.click("dialog .actions [type=button]")
	})

	b.row("the second charge is refunded from its finding", func(t *testing.T, b *browser) {
		b.open("#/orders/" + twice.ID)
		b.click(".story .notice a")
		b.see("#finding", twice.ID)
		b.see("#charges", second, "pays the order")
		require.Equal(t, 1, evaluate[int](b, `document.querySelectorAll('.refund-charge').length`))
		b.click(".refund-charge")
		b.changeNextAnswer("/refund", "POST", `throw new TypeError('the reply is lost')`)
		b.sign("Ann", "charged again by phone")
		b.see("dialog", "may or may not have been made")
		b.click("dialog [type=submit]")
		b.see("#charges", "extra, refunded")
		assert.Equal(t, []int64{twice.Amount}, p.Refunded(twice))
		assert.Zero(t, p.State(twice).AmountRefunded, "the order itself stays paid")
	})

	b.row("once the findings are resolved the audit is green, and they are on record", func(t *testing.T, b *browser) {
		b.click(".resolve-finding")
		b.sign("Ann", "refunded the second charge")
		b.see("#finding", "Resolved by Ann")
		for _, f := range rig.List[audit.Finding](t, url+"/v1/audit/findings?limit=1000") {
			answer := rig.Call(t, http.MethodPost, url+"/v1/audit/findings/"+f.ID+"/resolve", `{"by":"Bob","reason":"a drill"}`)
			require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		}
		b.open("#/audit")
		b.see("#findings", "No open findings", "102 resolved")
		b.await(`document.querySelectorAll('.tile.good').length === 3 && !document.querySelector('.bad')`)
		b.choose("[name=state]", "resolved")
		b.see("#findings", twenty.ID, "a drill")

		// 101 of Bob's entries fill four pages and more, and the others come from three services.
		b.open("#/activity")
		for range 4 {
			b.nextPage("#activity")
		}
		b.await(`document.querySelectorAll('#activity tbody tr').length === 4`)
		b.see("#activity", "Ann\tResolved the finding", "refunded the second charge", "Ann\tAsked to refund the extra charge "+second, "charged again by phone")
	})
}

// nextPage returns the keys of a list's rows, and then turns the page.
func (b *browser) nextPage(list string) (keys []string) {
	b.t.Helper()
	b.await(`!!document.querySelector('#next-page')`)
	keys = evaluate[[]string](b, fmt.Sprintf(`[...document.querySelectorAll('%s tbody tr')].map((row) => row.dataset.key)`, list))
	b.click("#next-page")
	b.await(fmt.Sprintf(`document.querySelector('%s tbody tr').dataset.key !== %q`, list, keys[0]))
	return keys
}
