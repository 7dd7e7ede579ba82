package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/child"
	"example.com/payonce/internal/testenv"
)

func TestTheOrderAPIAppliesTheAmountRulesOfOnesOwnProvider(t *testing.T) {
	t.Parallel()
	demo := startDemoOf(t, ownProviderBinary(t))
	post := func(amount int64, currency string) rig.Answer {
		order := rig.NewOrder("full_account")
		order.Amount, order.Currency = amount, currency
		answer, err := order.Post(demo)
		require.NoError(t, err)
		return answer
	}
	tooMuch := post(10_000_001, "USD")
	assert.Equal(t, http.StatusUnprocessableEntity, tooMuch.Status)
	assert.Contains(t, tooMuch.Body, "amount must be at most 10000000")
	assert.Equal(t, http.StatusAccepted, post(5124, "KWD").Status, "only Stripe charges dinars in steps of ten")
}

// startOther runs another binary than the suite's, with the settings of a quick demo.
func startOther(t *testing.T, binary string, args ...string) *child.Process {
	p, err := child.Start(child.Command{
		Program: binary, Args: args,
		Env: slices.Concat(child.EnvironWithout("PAYONCE_"), quickDemo(), []string{"TMPDIR=" + t.TempDir()}),
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			t.Logf("output of %s:\n%s", args, p.Output())
		}
	})
	return p
}

// startDemoOf runs the demo of another binary than the suite's, and returns its address.
func startDemoOf(t *testing.T, binary string, flags ...string) string {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	url, err := startOther(t, binary, append([]string{"demo", "--log-level=info"}, flags...)...).AwaitURL(ctx)
	require.NoError(t, err)
	return url
}

var ownProvider struct {
	once sync.Once
	err  error
}

// ownProviderBinary is payonce as docs/guides/own-provider.md has the reader change it.
// It is built once, beside the suite's binary, and removed with that.
func ownProviderBinary(t *testing.T) string {
	binary := rig.Binary(t) + "-own-provider"
	ownProvider.once.Do(func() { ownProvider.err = buildOwnProviderGuide(t.Context(), t.TempDir(), binary) })
	require.NoError(t, ownProvider.err)
	return binary
}

// buildOwnProviderGuide makes the guide's copy and its edits in an overlay, which leaves the checkout as it is.
func buildOwnProviderGuide(ctx context.Context, scratch, binary string) error {
	root, err := filepath.Abs("..")
	if err != nil {
		return err
	}
	guide, err := readText(filepath.Join(root, "docs/guides/own-provider.md"))
	if err != nil {
		return err
	}
	folders := regexp.MustCompile(`(?m)^cp -r (\S+) (\S+)$`).FindStringSubmatch(guide)
	diffs := regexp.MustCompile("(?s)```diff\n(.*?)```").FindAllStringSubmatch(guide, -1)
	if folders == nil || diffs == nil {
		return errors.New("the guide should copy a folder, and show its edits as diffs")
	}

	replaced := map[string]string{}
	sources, err := filepath.Glob(filepath.Join(root, folders[1], "*.go"))
	if err != nil {
		return err
	}
	for _, source := range sources {
		replaced[filepath.Join(root, folders[2], filepath.Base(source))] = source
	}

	wiringPath := filepath.Join(root, "cmd/payonce/pipeline.go")
	wiring, err := readText(wiringPath)
	if err != nil {
		return err
	}
	for _, diff := range diffs {
		if wiring, err = applyDiff(wiring, diff[1]); err != nil {
			return err
		}
	}
	replaced[wiringPath] = filepath.Join(scratch, "pipeline.go")
	if err := os.WriteFile(replaced[wiringPath], []byte(wiring), 0o600); err != nil {
		return err
	}

	overlay, err := json.Marshal(map[string]any{"Replace": replaced})
	if err != nil {
		return err
	}
	overlayPath := filepath.Join(scratch, "overlay.json")
	if err := os.WriteFile(overlayPath, overlay, 0o600); err != nil {
		return err
	}
	return child.Build{Package: child.Payonce, Output: binary, Flags: []string{"-ldflags=-s -w", "-overlay", overlayPath}}.Run(ctx)
}

// applyDiff makes one change, given as lines that begin with a space, a minus or a plus.
func applyDiff(source, diff string) (string, error) {
	var before, after string
	for line := range strings.Lines(diff) {
		if line[0] != '+' {
			before += line[1:]
		}
		if line[0] != '-' {
			after += line[1:]
		}
	}
	if strings.Count(source, before) != 1 {
		return "", fmt.Errorf("the guide changes %q, which should be in the file once", before)
	}
	return strings.Replace(source, before, after, 1), nil
}

// readText reads a file with Unix line endings, whatever the checkout has.
func readText(path string) (string, error) {
	content, err := os.ReadFile(path)
	return strings.ReplaceAll(string(content), "\r\n", "\n"), err
}
