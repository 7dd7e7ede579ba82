package stored

import (
	"archive/zip"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/child"
	"example.com/payonce/internal/testenv"
)

const (
	// firstRelease is the commit that wrote version 1 of the stored formats.
	firstRelease = "6944122cf87f46302060d4baa67587bd80560d23"
	root         = "../.."
)

// releasedBinary is the path of the first release's binary, which is built once from git's history.
// It skips a test that has no such history, or no real Kafka and PostgreSQL to upgrade on.
func releasedBinary(t *testing.T) string {
	t.Helper()
	script, _ := os.ReadFile(filepath.Join(root, "scripts", "rename.sh")) // a project may have deleted it
	if !regexp.MustCompile(`(?m)^renamed=false`).Match(script) {
		t.Skip("this project was renamed, so the template's first release is not one of its own")
	}
	missing := t.Skipf
	if os.Getenv("PAYONCE_TEST_REQUIRE_REAL") != "" {
		missing = t.Fatalf
	}
	if !testenv.RealKafka() || !testenv.RealDatabase() {
		missing("two releases run side by side only on real parts: set PAYONCE_TEST_BROKERS and PAYONCE_TEST_DATABASE")
	}
	if err := git("cat-file", "-e", firstRelease); err != nil {
		missing("this clone lacks commit %.7s; if it is shallow, run `git fetch --unshallow` (%v)", firstRelease, err)
	}
	path, err := buildRelease()
	require.NoError(t, err)
	return path
}

// buildRelease uses no flag that changes how packages are compiled, so the libraries come from Go's cache. That cache
// knows our own packages by their folder, which is why the source is kept for the next run.
var buildRelease = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	source := filepath.Join(cache, "payonce", "releases", firstRelease)
	if err := unpack(firstRelease, source); err != nil {
		return "", fmt.Errorf("unpack the first release: %w", err)
	}
	build := child.Build{Package: child.Payonce, Dir: source, Output: filepath.Join(source, "payonce"), Flags: []string{"-ldflags=-s -w"}}
	return build.Output, build.Run(context.Background())
})

// unpack puts a commit's files into a folder, unless that is there already. The folder appears whole or not at all.
func unpack(commit, folder string) error {
	if _, err := os.Stat(folder); err == nil {
		return nil
	}
	partial := folder + "-" + rand.Text()
	defer os.RemoveAll(partial)
	if err := os.MkdirAll(partial, 0o755); err != nil {
		return err
	}
	archive := filepath.Join(partial, "source.zip")
	if err := git("archive", "--output", archive, commit); err != nil {
		return err
	}
	files, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer files.Close()
	if err := os.CopyFS(partial, files); err != nil {
		return err
	}
	if err := os.Rename(partial, folder); !errors.Is(err, fs.ErrExist) { // another run may have been quicker
		return err
	}
	return nil
}

func git(args ...string) error {
	cmd := exec.Command("git", args...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("git %s: %w %s", args[0], err, out)
	}
	return nil
}
