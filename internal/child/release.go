package child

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
)

// FirstRelease is the commit that wrote version 1 of the stored formats. The upgrade tests and the benchmark run it.
const FirstRelease = "6944122cf87f46302060d4baa67587bd80560d23"

// ErrRenamed means that the template's releases are not this project's own.
var ErrRenamed = errors.New("this project was renamed, so the template's first release is not one of its own")

// FindFirstRelease says why the repository at root cannot build the first release, if it cannot.
func FindFirstRelease(root string) error {
	script, _ := os.ReadFile(filepath.Join(root, "scripts", "rename.sh")) // a project may have deleted it
	if !regexp.MustCompile(`(?m)^renamed=false`).Match(script) {
		return ErrRenamed
	}
	if err := git(root, "cat-file", "-e", FirstRelease); err != nil {
		return fmt.Errorf("this clone lacks commit %.7s; if it is shallow, run `git fetch --unshallow` (%w)", FirstRelease, err)
	}
	return nil
}

// BuildFirstRelease builds it from git's history, and returns the binary's path. Go's build cache
// knows our packages by their folder, which is why the source is kept for the next run.
func BuildFirstRelease(ctx context.Context, root string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	source := filepath.Join(cache, "payonce", "releases", FirstRelease)
	if err := unpack(root, FirstRelease, source); err != nil {
		return "", fmt.Errorf("unpack the first release: %w", err)
	}
	build := Build{
		Package: Payonce, Dir: source, Output: filepath.Join(source, "payonce"),
		Flags: []string{"-ldflags=-s -w"}, Env: append(os.Environ(), "GOWORK=off"),
	}
	return build.Output, build.Run(ctx)
}

// unpack puts a commit's files into a folder, unless that is there already. The folder appears whole or not at all.
func unpack(root, commit, folder string) error {
	if _, err := os.Stat(folder); err == nil {
		return nil
	}
	partial := folder + "-" + rand.Text()
	defer os.RemoveAll(partial)
	if err := os.MkdirAll(partial, 0o755); err != nil {
		return err
	}
	archive := filepath.Join(partial, "source.zip")
	if err := git(root, "archive", "--output", archive, commit); err != nil {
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

func git(root string, args ...string) error {
	cmd := exec.Command("git", args...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("git %s: %w %s", args[0], err, out)
	}
	return nil
}
