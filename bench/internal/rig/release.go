package rig

import (
	"archive/zip"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"example.com/payonce/internal/child"
)

// FirstRelease is the commit that today's latency and CPU are held against.
const FirstRelease = "6944122cf87f46302060d4baa67587bd80560d23"

// HasFirstRelease is false for a download, a shallow clone and a renamed project.
func HasFirstRelease(root string) bool {
	script, _ := os.ReadFile(filepath.Join(root, "scripts", "rename.sh")) // a project may have deleted it
	return regexp.MustCompile(`(?m)^renamed=false`).Match(script) && exec.Command("git", "-C", root, "cat-file", "-e", FirstRelease).Run() == nil
}

// BuildFirstRelease builds it from git's history, as today's binary is built, and returns its path.
// The source is kept where the upgrade tests keep it, so that they share Go's build cache.
func (r *Rig) BuildFirstRelease(ctx context.Context) (string, error) {
	return r.buildOnce("first-release", func(_, target string) error {
		cache, err := os.UserCacheDir()
		if err != nil {
			return err
		}
		source := filepath.Join(cache, "payonce", "releases", FirstRelease)
		if !exists(source) {
			if err := r.unpack(ctx, FirstRelease, source); err != nil {
				return err
			}
		}
		return child.Build{Package: child.Payonce, Dir: source, Output: target, Env: append(os.Environ(), "GOWORK=off")}.Run(ctx)
	})
}

// unpack puts a commit's files into a folder, which appears whole or not at all.
func (r *Rig) unpack(ctx context.Context, commit, folder string) error {
	if err := os.MkdirAll(filepath.Dir(folder), 0o755); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(folder), "unpack-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	archive, unpacked := filepath.Join(scratch, "source.zip"), filepath.Join(scratch, "source")
	if _, err := output(exec.CommandContext(ctx, "git", "-C", r.root, "archive", "--output", archive, commit)); err != nil {
		return err
	}
	files, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer files.Close()
	if err := os.CopyFS(unpacked, files); err != nil {
		return err
	}
	return os.Rename(unpacked, folder)
}
