package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestConsoleNamesUnjudgedOrdersAndShowsNothingGreen(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	p, orders := placeExpired(t, 2)
	expireADeadLetter(t, p)
	service := p.Exec("audit", "--serve", "--audit-grace", auditGrace.String(), "--audit-interval=100ms", "--orders-url", p.Order.URL())

	b.visit(p.Exec("console", "--orders-url", p.Order.URL(), "--audit-url", service.URL()).URL())
	b.see("#unjudged", "cannot judge 2 orders")
	assert.False(t, b.has(".tile.good"))

	b.click("nav [href='#/audit']")
	b.click("#unjudged a")
	b.see("#findings", "Cannot be judged", orders[0].ID, orders[1].ID)
	b.see("#lost", "Unknown")
	assert.False(t, b.has(".tile.good"))

	t.Log("Once they are resolved, all that is left to say is that this audit has no --retry-url.")
	for _, left := range []string{"1", "0"} {
		b.click("#findings .resolve-finding")
		b.sign("Ann", "checked at the provider")
		b.await(`document.querySelectorAll('.resolve-finding').length === ` + left)
	}
	b.see("#lost", "dead letters are not checked")
	assert.False(t, b.has("#lost.good"))
}
