package clients

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

// need skips the test without real Kafka or one of the programs. Where real
// parts are required, it fails the test instead.
func need(t *testing.T, programs ...string) {
	t.Helper()
	stop := t.Skipf
	if os.Getenv("PAYONCE_TEST_REQUIRE_REAL") != "" {
		stop = t.Fatalf
	}
	if !testenv.RealKafka() {
		stop("needs real Kafka in PAYONCE_TEST_BROKERS: see scripts/parts.sh")
	}
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			stop("needs %s on the PATH", program)
		}
	}
}

// cached returns a folder in the user's cache that fill has prepared. It does so
// again only when the content of source, a file or a folder, has changed.
func cached(name, source string, fill func(dir string) error) (string, error) {
	digest := sha256.New()
	err := filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		fmt.Fprintf(digest, "%s %d %s", path, len(content), content)
		return err
	})
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "payonce", fmt.Sprintf("%s-%.6x", name, digest.Sum(nil)))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	// The folder gets its name only when it is complete.
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), "draft-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	if err := fill(draft); err != nil {
		return "", err
	}
	if err := os.Rename(draft, dir); err != nil && !os.IsExist(err) { // another run may have won
		return "", err
	}
	return dir, nil
}

// output runs a command, and puts all that it said into the error if it fails.
func output(cmd *exec.Cmd) ([]byte, error) {
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s%s", cmd.Args[0], err, out, &complaints)
	}
	return out, nil
}

var virtualEnv = sync.OnceValues(func() (string, error) {
	const requirements = "python/requirements.txt"
	version, err := output(exec.Command("python3", "-c", "import sys; print(sys.implementation.cache_tag, end='')"))
	if err != nil {
		return "", err
	}
	return cached(string(version), requirements, func(dir string) error {
		if _, err := output(exec.Command("python3", "-m", "venv", dir)); err != nil {
			return err
		}
		_, err := output(exec.Command(filepath.Join(dir, "bin/python"), "-m", "pip", "install", "--quiet", "--no-compile", "-r", requirements))
		return err
	})
})

// python runs one of our scripts and returns its standard output.
func python(t *testing.T, script string, args ...string) (string, error) {
	t.Helper()
	dir, err := virtualEnv()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), filepath.Join(dir, "bin/python"), append([]string{filepath.Join("python", script)}, args...)...)
	cmd.Env = append(os.Environ(), "no_proxy=*")
	out, err := output(cmd)
	return string(out), err
}

// streamsClassPath builds the Kafka Streams job outside the repository.
func streamsClassPath(t *testing.T) string {
	t.Helper()
	dir, err := cached("streams", "streams", func(dir string) error {
		if err := os.CopyFS(dir, os.DirFS("streams")); err != nil {
			return err
		}
		_, err := output(exec.CommandContext(t.Context(), "mvn", "-B", "-q", "-f", dir, "compile", "dependency:copy-dependencies"))
		return err
	})
	require.NoError(t, err)
	return filepath.Join(dir, "target/classes") + string(os.PathListSeparator) + filepath.Join(dir, "target/dependency/*")
}
