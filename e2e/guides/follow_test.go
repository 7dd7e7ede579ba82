package guides

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const root = "../.."

// copyCheckout leaves out git's history and what was built.
func copyCheckout(t *testing.T) (dir string) {
	dir = t.TempDir()
	entries, err := os.ReadDir(root)
	require.NoError(t, err)
	for _, entry := range entries {
		from, to := filepath.Join(root, entry.Name()), filepath.Join(dir, entry.Name())
		switch {
		case slices.Contains([]string{".git", "bin", "data", "reports"}, entry.Name()):
		case entry.IsDir():
			require.NoError(t, os.CopyFS(to, os.DirFS(from)))
		default:
			require.NoError(t, copyFile(from, to))
		}
	}
	return dir
}

// overlayOf lets go build lay a copy over the checkout. Built in its own folder, all of the copy would be compiled in every run.
func overlayOf(t *testing.T, dir string) (path string) {
	checkout, err := filepath.Abs(root)
	require.NoError(t, err)
	replace := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		copied, err := os.ReadFile(filepath.Join(dir, name))
		if original, _ := os.ReadFile(filepath.Join(checkout, name)); !bytes.Equal(copied, original) { // a new file has no original
			replace[filepath.Join(checkout, name)] = filepath.Join(dir, name)
		}
		return err
	}))
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	require.NoError(t, err)
	path = filepath.Join(t.TempDir(), "overlay.json")
	require.NoError(t, os.WriteFile(path, overlay, 0o600))
	return path
}

var (
	// codeBlock matches a fenced block, with the text since the block before it.
	codeBlock = regexp.MustCompile("(?s)(.*?)```(\\w+)\n(.*?)```\n")
	filePath  = regexp.MustCompile("`([\\w/]+/\\w+\\.\\w+)`")
	copyLine  = regexp.MustCompile(`(?m)^cp (-r )?(\S+) (\S+)$`)
)

// follow makes a guide's changes in a checkout, and returns the files that it wrote. The text before a block
// names its files. A diff edits them, a block of Go or SQL makes them, and of shell commands only cp is run.
func follow(dir, guide string) (written []string, err error) {
	text, err := os.ReadFile(filepath.Join(dir, "docs/guides", guide))
	if err != nil {
		return nil, err
	}
	for _, block := range codeBlock.FindAllStringSubmatch(string(text), -1) {
		before, language, code := block[1], block[2], block[3]
		if language == "sh" {
			for _, cp := range copyLine.FindAllStringSubmatch(code, -1) {
				if from, to := filepath.Join(dir, cp[2]), filepath.Join(dir, cp[3]); cp[1] != "" {
					err = errors.Join(err, os.CopyFS(to, os.DirFS(from)))
				} else {
					err = errors.Join(err, copyFile(from, to))
				}
			}
			continue
		}
		for _, name := range filePath.FindAllStringSubmatch(before, -1) {
			written = append(written, name[1])
			if path := filepath.Join(dir, name[1]); language == "diff" {
				err = errors.Join(err, patch(path, code))
			} else {
				err = errors.Join(err, create(path, []byte(code)))
			}
		}
	}
	return written, err
}

func patch(path, diff string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	text := string(content)
	for hunk := range strings.SplitSeq(diff, "@@\n") {
		before, after := "\n", "\n"
		for line := range strings.Lines(hunk) {
			if line[0] != '+' {
				before += line[1:]
			}
			if line[0] != '-' {
				after += line[1:]
			}
		}
		if n := strings.Count(text, before); n != 1 {
			return fmt.Errorf("%s has these lines %d times:%s", path, n, before)
		}
		text = strings.Replace(text, before, after, 1)
	}
	return os.WriteFile(path, []byte(text), 0o600)
}

func copyFile(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return create(to, content)
}

func create(path string, content []byte) error {
	if _, err := os.Stat(path); err == nil {
		return fmt.Errorf("%s is there already", path)
	}
	return os.WriteFile(path, content, 0o600)
}
