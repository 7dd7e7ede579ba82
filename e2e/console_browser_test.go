package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// otherSite is the only name that the browser can resolve, and it resolves to loopback.
const otherSite = "other.test"

var errNoChromium = errors.New("needs Chromium or Chrome on the PATH")

// startChromium runs one for all tests, since its start costs more CPU than most of them do.
var startChromium = sync.OnceValues(func() (context.Context, error) {
	names := []string{"chromium", "chromium-browser", "google-chrome", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"}
	found := slices.IndexFunc(names, func(name string) bool { _, err := exec.LookPath(name); return err == nil })
	if found < 0 {
		return nil, errNoChromium
	}
	// The defaults turn background networking off, and the sandbox too, but only for root.
	ctx, cancel := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(names[found]), chromedp.WindowSize(1440, 1200), chromedp.DisableGPU, chromedp.WSURLReadTimeout(testenv.Patience),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true), chromedp.Flag("force-prefers-reduced-motion", true),
		// Each window would start a process for its address bar, and one more in reserve. The first two names are chromedp's own.
		chromedp.Flag("disable-features", "Translate,BlinkGenPropertyTrees,WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,SpareRendererForSitePerProcess"),
		chromedp.Flag("host-resolver-rules", "MAP "+otherSite+" 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	rig.AtExit(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	rig.AtExit(cancel)
	return ctx, chromedp.Do(ctx)
})

// browser is a private window of a headless Chromium, so it shares no storage with another test's.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) *browser {
	t.Helper()
	ctx, err := startChromium()
	if errors.Is(err, errNoChromium) && os.Getenv("PAYONCE_TEST_REQUIRE_REAL") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
	rig.Binary(t) // not on the browser's clock

	ctx, cancel := context.WithTimeout(ctx, 3*testenv.Patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx, chromedp.WithNewBrowserContext())
	t.Cleanup(cancel)

	b := &browser{t, ctx}
	t.Cleanup(b.logIfFailed)
	return b
}

func (b *browser) logIfFailed() {
	if b.t.Failed() {
		text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.body.innerText`))
		b.t.Logf("the page said:\n%s", text)
	}
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

func evaluate[T any](b *browser, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
	require.NoError(b.t, err)
	return value
}

func (b *browser) visit(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate(url))
}

// await takes an error for "not yet", since the page may be loading.
func (b *browser) await(condition string) {
	b.t.Helper()
	testenv.Eventually(b.t, condition, func() bool {
		holds, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](condition))
		return err == nil && holds
	})
}

// see waits for each text in an element. A tab stands for the gap between two cells of a table.
func (b *browser) see(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.await(fmt.Sprintf(`document.querySelector(%q).innerText.replace(/\s*\t\s*/g, '\t').includes(%q)`, selector, text))
	}
}

// click finds, checks and clicks in one step, so that a live page cannot move its target in between.
func (b *browser) click(selector string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`((target) => {
		target.scrollIntoView({block: 'center'});
		const {x, y, width, height} = target.getBoundingClientRect();
		if (target.disabled || !target.contains(document.elementFromPoint(x + width / 2, y + height / 2))) return false;
		target.click();
		return true;
	})(document.querySelector(%q))`, selector))
}

// fill types over what a field holds.
func (b *browser) fill(selector, keys string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`((field) => (field.focus(), field.select(), field === document.activeElement))(document.querySelector(%q))`, selector))
	b.do(chromedp.KeyEvent(keys))
}

// has reports whether the page has such an element now.
func (b *browser) has(selector string) bool {
	b.t.Helper()
	return evaluate[bool](b, fmt.Sprintf(`!!document.querySelector(%q)`, selector))
}

func (b *browser) awaitGone(selector string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`!document.querySelector(%q)`, selector))
}

// choose picks an option of a select.
func (b *browser) choose(selector, value string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`((select) => {
		select.value = %[2]q;
		return select.value === %[2]q && select.dispatchEvent(new Event('change', {bubbles: true}));
	})(document.querySelector(%[1]q))`, selector, value))
}

// mouse clicks as a person does, which also moves the focus. times is 2 for a double click.
func (b *browser) mouse(selector string, times int) {
	b.t.Helper()
	b.await(fmt.Sprintf(`(document.querySelector(%q).scrollIntoView({block: 'center'}), true)`, selector))
	at := evaluate[[2]float64](b, fmt.Sprintf(`(({x, y, width, height}) => [x + width / 2, y + height / 2])(document.querySelector(%q).getBoundingClientRect())`, selector))
	for n := range times {
		b.do(chromedp.MouseClickXY(at[0], at[1], chromedp.ClickCount(n+1)))
	}
}

// open goes to another of the console's pages, as a link does.
func (b *browser) open(hash string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`new Promise((done) => {
		location.hash = %q;
		setTimeout(done, 50, true); // after the redraw that the new address causes
	})`, hash))
}

// refresh has the page ask for everything now, instead of at its next poll.
func (b *browser) refresh() {
	b.t.Helper()
	evaluate[bool](b, `dispatchEvent(new Event('online'))`)
}

// sign fills in an open dialog's name and reason, and confirms it.
func (b *browser) sign(by, reason string) {
	b.t.Helper()
	b.fill("dialog [name=by]", by)
	b.fill("dialog [name=reason]", reason)
	b.click("dialog [type=submit]")
}

// startWithConsole runs every service in one process, on parts that the test can reach, and opens its console.
func startWithConsole(t *testing.T, settings ...string) (*rig.Pipeline, *browser) {
	t.Helper()
	b := openBrowser(t)
	p := rig.Parts(t, append([]string{"PAYONCE_DEPLOYMENT=shop", "PAYONCE_AUDIT_INTERVAL=200ms", "PAYONCE_AUDIT_GRACE=10s"}, settings...)...)
	all := p.Exec("demo", "--rate=0").AwaitReady()
	p.Order, p.Payment, p.Retry = all, all, all
	b.visit(all.URL())
	return p, b
}

// row runs one case of a test whose cases share a pipeline and a window, in their order.
func (b *browser) row(name string, run func(t *testing.T, b *browser)) {
	b.t.Helper()
	if !b.t.Run(name, func(t *testing.T) {
		b := &browser{t, b.ctx}
		defer b.logIfFailed() // while the services still run
		run(t, b)
	}) {
		b.t.FailNow()
	}
}
