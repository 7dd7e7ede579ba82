package guides

import (
	"context"
	"flag"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/child"
	"example.com/payonce/internal/testenv"
)

var strict = flag.Bool("strict", false, "fail if a guide does not fit the code, and run every test on the code with the new field")

func TestTheGuidesAddAFieldAndAConsumer(t *testing.T) {
	t.Parallel()
	dir := copyCheckout(t)
	written := followOrSkip(t, dir, "add-a-field.md")
	goFiles := slices.DeleteFunc(written, func(name string) bool { return filepath.Ext(name) != ".go" })
	require.Len(t, goFiles, 7, "the guide says how many")
	require.NotRegexp(t, `_test\.go|e2e/`, strings.Join(goFiles, " "))
	if *strict {
		tests := exec.CommandContext(t.Context(), "go", "test", "./...")
		tests.Dir, tests.Stdout, tests.Stderr = dir, t.Output(), t.Output()
		require.NoError(t, tests.Run(), "the new field breaks a test")
	}

	followOrSkip(t, dir, "add-a-consumer.md")
	binary := build(t, dir)
	ctx, cancel := context.WithTimeout(t.Context(), 2*testenv.Patience)
	defer cancel()
	demo, url := startDemo(ctx, t, binary)

	post := func(description string) rig.Answer {
		return rig.Call(t, http.MethodPost, url+"/v1/orders",
			`{"customer_id":"c1","amount":1999,"currency":"USD","payment_method":"pm_card_visa","description":"`+description+`"}`, "Idempotency-Key: tea")
	}
	type described struct{ ID, Status, Description string }
	id := rig.Decode[described](t, post(" Tea & scones ")).ID
	testenv.Eventually(t, "the order to be paid", func() bool {
		return rig.Get[described](t, url+"/v1/orders/"+id) == described{id, "paid", "Tea & scones"}
	})
	require.Contains(t, post("Coffee").Body, "an order with another description")
	answer := rig.Call(t, http.MethodGet, url+"/provider/v1/payment_intents", "", "Authorization: Bearer sk_test_demo")
	intents := rig.Decode[struct{ Data []described }](t, answer).Data
	require.Len(t, intents, 1)
	require.Equal(t, described{intents[0].ID, "succeeded", "Tea & scones"}, intents[0])

	broker := regexp.MustCompile(`Kafka +(\S+)`).FindStringSubmatch(demo.Output())[1]
	receipts := start(t, binary, "receipts", "--brokers", broker, "--registry", url+"/registry")
	require.NoError(t, receipts.Await(ctx, func() bool { return strings.Contains(receipts.Output(), `order "`+id+`": 1999 "USD"`) }))
}

func TestTheGuideToAOneCallProvider(t *testing.T) {
	t.Parallel()
	dir := copyCheckout(t)
	followOrSkip(t, dir, "one-call-provider.md")
	if !*strict {
		t.Skip("the guide fits the code; building it takes as long as many tests, so that is left to -strict")
	}
	binary := build(t, dir)
	ctx, cancel := context.WithTimeout(t.Context(), 2*testenv.Patience)
	defer cancel()
	_, url := startDemo(ctx, t, binary)

	type order struct {
		ID, Status  string
		FailureCode string `json:"failure_code"`
	}
	for method, want := range map[string]order{"full_account": {Status: "paid"}, "empty_account": {Status: "failed", FailureCode: "insufficient_funds"}} {
		want.ID = rig.Decode[order](t, rig.Call(t, http.MethodPost, url+"/v1/orders",
			`{"customer_id":"c1","amount":1999,"currency":"USD","payment_method":"`+method+`"}`, "Idempotency-Key: "+method)).ID
		testenv.Eventually(t, "the order to be "+want.Status, func() bool { return rig.Get[order](t, url+"/v1/orders/"+want.ID) == want })
	}
}

// followOrSkip allows for a clone that has changed the lines which a guide shows, or has followed that guide.
func followOrSkip(t *testing.T, dir, guide string) (written []string) {
	written, err := follow(dir, guide)
	if err != nil && !*strict {
		t.Skipf("%s does not fit this checkout: %v", guide, err)
	}
	require.NoError(t, err)
	return written
}

func build(t *testing.T, dir string) (binary string) {
	binary = filepath.Join(t.TempDir(), "payonce")
	flags := []string{"-ldflags=-s -w", "-overlay", overlayOf(t, dir)}
	require.NoError(t, child.Build{Package: child.Payonce, Output: binary, Flags: flags}.Run(t.Context()))
	return binary
}

func startDemo(ctx context.Context, t *testing.T, binary string) (demo *child.Process, url string) {
	demo = start(t, binary, "demo", "--rate=0", "--listen=127.0.0.1:0", "--partitions=1")
	url, err := demo.AwaitURL(ctx)
	require.NoError(t, err)
	require.NoError(t, demo.AwaitOK(ctx, url+"/readyz"))
	return demo, url
}

func start(t *testing.T, binary string, args ...string) *child.Process {
	process, err := child.Start(child.Command{Program: binary, Args: args, Env: child.EnvironWithout("PAYONCE_")})
	require.NoError(t, err)
	t.Cleanup(func() { process.Stop(testenv.Patience) })
	return process
}
