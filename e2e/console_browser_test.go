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
	t.Cleanup(func() {
		if t.Failed() {
			text, _ := chromedp.Run(ctx, chromedp.Evaluate[string](`document.body.innerText`))
			t.Logf("the page said:\n%s", text)
		}
	})
	return b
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

func (b *browser) see(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.await(fmt.Sprintf(`document.querySelector(%q).innerText.includes(%q)`, selector, text))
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
