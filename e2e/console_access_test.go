package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/services/audit"
)

// A view is a page, or a dialog on it.
type view struct{ name, hash, shows, opener string }

// everyView fills a pipeline with something for each page to show.
func everyView(t *testing.T) (*browser, []view) {
	p, b := startWithConsole(t)
	url := p.Order.URL()
	twice := p.PlaceInvoice(check.Healthy, "INV-2026-000123")
	p.PlaceWith(check.Healthy, rig.Terms{"capture_method": "manual"})
	p.Place(check.NoFunds)
	p.AwaitLetter(p.Place(check.Broken))
	p.RequirePaidOnce(twice)
	chargeByHand(t, p, twice)
	p.Refund(twice, "return-1", 500)
	answer := rig.Call(t, http.MethodPost, url+"/v1/dead-letters/replay", `{"all":true,"by":"Ann","reason":"the issuer is back"}`)
	require.Equal(t, http.StatusAccepted, answer.Status, answer.Body)
	var found []audit.Finding
	testenv.Eventually(t, "the finding, and the letter that comes back", func() bool {
		found = rig.List[audit.Finding](t, url+"/v1/audit/findings")
		return len(found) > 0 && len(p.Letters("state=all")) == 2
	})
	return b, []view{
		{"overview", "#/", "answering", ""},
		{"pause", "#/", "Charging is on", ".pause"},
		{"orders", "#/orders", twice.ID, ""},
		{"order", "#/orders/" + twice.ID, "pays the order", ""},
		{"letters", "#/dead-letters", "1 came back", ""},
		{"bulk", "#/dead-letters", "Dry run", ".replay-many"},
		{"letter", "#/dead-letters/2", "Came back from", ""},
		{"jobs", "#/jobs", "1 came back", ""},
		{"job", "#/jobs/1", "Those that came back", ""},
		{"audit", "#/audit", "Export", ""},
		{"finding", "#/audit/" + found[0].ID, "found 2 charges", ""},
		{"refund", "#/audit/" + found[0].ID, "The provider confirms", ".refund-charge"},
		{"activity", "#/activity", "the issuer is back", ""},
	}
}

func (b *browser) show(v view) {
	b.t.Helper()
	b.open(v.hash)
	if v.opener != "" {
		b.await(fmt.Sprintf(`(document.querySelector(%q).focus(), true)`, v.opener))
		b.do(chromedp.KeyEvent(kb.Enter))
	}
	b.see("body", v.shows)
	b.await(`!document.body.innerText.includes('Loading…')`)
}

func (b *browser) emulate(width int64, scheme string) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, 800), chromedp.Func(func(ctx context.Context, target *chromedp.Target) error {
		_, err := cdp.Call(ctx, target, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		return err
	}))
}

const (
	phoneWidth   = 360
	desktopWidth = 1280

	// Nothing may stick out of the screen, or out of a box that would have to be scrolled sideways.
	tooWide = `[document.documentElement, ...document.querySelectorAll('.scroll, nav, dialog')]
		.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.outerHTML.slice(0, 200))`

	// Whatever reacts to a click must be a control that Tab stops at.
	mouseOnly = `[...document.querySelectorAll('body *')]
		.filter((e) => (e.onclick || e.matches('a, button, input, select')) && e.checkVisibility() && (e.tabIndex < 0 || e.matches('a:not([href])')))
		.map((e) => e.outerHTML.slice(0, 200))`

	seriousViolations = `axe.run({resultTypes: ['violations']}).then(({violations}) => violations
		.filter(({impact}) => impact === 'serious' || impact === 'critical')
		.flatMap(({id, nodes}) => nodes.map((node) => id + ' at ' + node.target + ': ' + node.failureSummary)))`
)

func TestConsoleWorksByKeyboardAndOnAPhone(t *testing.T) {
	t.Parallel()
	b, views := everyView(t)

	b.row("layout and focus", func(t *testing.T, b *browser) {
		b.emulate(phoneWidth, "light")
		for _, v := range views {
			b.show(v)
			assert.Empty(t, evaluate[[]string](b, tooWide), v.name)
			assert.Empty(t, evaluate[[]string](b, mouseOnly), v.name)

			// The last control keeps the focus while the page is drawn again.
			b.await(`((last) => (last.focus(), window.last = last, last === document.activeElement))([...document.querySelectorAll('a, button:not([hidden])')].at(-1))`)
			b.await(`(performance.clearResourceTimings(), true)`)
			b.refresh()
			b.await(`performance.getEntriesByType('resource').some(({name}) => name.endsWith('/v1/audit'))`)
			b.open(v.hash)
			assert.True(t, evaluate[bool](b, `window.last === document.activeElement`), v.name)
			b.do(chromedp.KeyEvent(kb.Escape))
			if v.opener != "" {
				b.await(fmt.Sprintf(`!document.querySelector('dialog') && document.activeElement.matches(%q)`, v.opener))
			}
		}
		assert.Greater(t, evaluate[int](b, `document.querySelector('#search').offsetWidth`), 300)
	})

	b.row("axe-core finds nothing serious", func(t *testing.T, b *browser) {
		path := os.Getenv("PAYONCE_TEST_AXE")
		if path == "" && os.Getenv("PAYONCE_TEST_REQUIRE_REAL") == "" {
			t.Skip("set PAYONCE_TEST_AXE to the path of axe-core's axe.min.js")
		}
		source, err := os.ReadFile(path)
		require.NoError(t, err, "PAYONCE_TEST_AXE")
		evaluate[bool](b, string(source)+"\n;true")
		inspect := func(name string) {
			for _, width := range []int64{phoneWidth, desktopWidth} {
				for _, scheme := range []string{"light", "dark"} {
					b.emulate(width, scheme)
					assert.Empty(t, evaluate[[]string](b, seriousViolations), "%s, %d wide, %s", name, width, scheme)
					b.savePicture(fmt.Sprintf("%s-%d-%s.png", name, width, scheme))
				}
			}
		}
		for _, v := range views {
			b.show(v)
			inspect(v.name)
			b.do(chromedp.KeyEvent(kb.Escape))
		}
		b.await(`import('./console/assets/js/lib/api.js').then(({session}) => Object.assign(session, {setup: null, asking: true})) && !!document.querySelector('#sign-in')`)
		inspect("sign-in")
	})
}

// savePicture keeps a screenshot, for a person to look at, if PAYONCE_TEST_PICTURES names a folder.
func (b *browser) savePicture(name string) {
	if folder := os.Getenv("PAYONCE_TEST_PICTURES"); folder != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		require.NoError(b.t, err)
		require.NoError(b.t, os.WriteFile(filepath.Join(folder, name), picture, 0o644))
	}
}
