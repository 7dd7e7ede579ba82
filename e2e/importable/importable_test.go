package importable

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	"example.com/payonce/internal/child"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/retrytopic"
	"example.com/payonce/txkafka"
)

const (
	ourModule = "example.com/payonce"
	root      = "../.."
)

func TestAnotherModulePutsItsHandlerBehindRetryTopics(t *testing.T) {
	t.Parallel()
	binary := buildOutside(t, filepath.Join(root, "examples/archiver/main.go"))
	cluster := testenv.Kafka(t)
	testenv.Topics(t, cluster, 1, "events", "events-retry", "events-dlq")
	events, folder := cluster.Name("events"), filepath.Join(t.TempDir(), "archive")

	archiver, err := child.Start(child.Command{Program: binary, Args: []string{"-broker", cluster.Brokers[0], "-topic", events, "-folder", folder}})
	require.NoError(t, err)
	t.Cleanup(func() {
		archiver.Kill()
		t.Log(archiver.Output())
	})

	// The folder is missing, so good messages fail too.
	testenv.Produce(t, cluster,
		&kgo.Record{Topic: events, Value: []byte(`{}`)},
		&kgo.Record{Topic: events, Value: []byte(`{}`), Headers: []kgo.RecordHeader{{Key: txkafka.UUIDHeader, Value: []byte("named")}}},
		&kgo.Record{Topic: events, Value: []byte(`junk`)})
	var letters []*kgo.Record
	testenv.Eventually(t, "three dead letters", func() bool {
		letters = testenv.ReadAll(t, cluster, events+"-dlq")
		return len(letters) >= 3
	})
	byUUID := map[string]string{}
	for _, letter := range letters {
		failed := retrytopic.ParseHeaders(letter.Headers)
		byUUID[string(retrytopic.Header(letter.Headers, txkafka.UUIDHeader))] = fmt.Sprint(failed.Cause, " after ", failed.Attempts)
	}
	require.Equal(t, map[string]string{events + "/0/0": "not_saved after 2", "named": "not_saved after 2", events + "/0/2": "not_json after 1"}, byUUID)

	// A replay is saved under the UUID that the message had on its first topic.
	require.NoError(t, os.Mkdir(folder, 0o700))
	for _, letter := range letters {
		testenv.Produce(t, cluster, &kgo.Record{Topic: events + "-retry", Value: letter.Value, Headers: retrytopic.ReplayHeaders(letter.Headers)})
	}
	for _, uuid := range []string{events + "/0/0", "named"} {
		testenv.Eventually(t, uuid+" to be saved", func() bool {
			saved, _ := os.ReadFile(filepath.Join(folder, url.QueryEscape(uuid)+".json"))
			return string(saved) == `{}`
		})
	}
}

func TestTheImportablePackagesBringNoPipelineWithThem(t *testing.T) {
	t.Parallel()
	var ours []string
	for dependency := range strings.FieldsSeq(goTool(t, root, nil, "list", "-deps", "./txkafka", "./retrytopic")) {
		require.NotRegexp(t, `sarama|kong|prometheus|exporter|otel/sdk|gorm|avro`, strings.TrimPrefix(dependency, ourModule))
		if name, ok := strings.CutPrefix(dependency, ourModule+"/"); ok {
			ours = append(ours, name)
		}
	}
	require.ElementsMatch(t, []string{"txkafka", "retrytopic", "internal/kafkaclient", "internal/backoff", "internal/text", "internal/tracing"}, ours)
}

// buildOutside builds a program in a new module, which gets this one from a module proxy as any user would.
func buildOutside(t *testing.T, program string) (binary string) {
	source, err := os.ReadFile(program)
	require.NoError(t, err)
	require.Less(t, bytes.Count(source, []byte("\n")), 60, "the docs promise fewer lines")

	// The module cache never reads a version again, so each run has its own.
	published := module.Version{Path: ourModule, Version: "v0.0.0-test" + strings.ToLower(rand.Text())}
	proxy := publish(t, published)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), source, 0o600))
	env := []string{"GOWORK=off", "GOPROXY=" + proxy, "GOSUMDB=off", "GOPRIVATE=", "GONOPROXY=none"}
	goTool(t, dir, env, "mod", "init", "example.org/archiver")
	goTool(t, dir, env, "mod", "edit", "-require", published.String())
	goTool(t, dir, env, "build", "-mod=mod", "-modcacherw", "-buildvcs=false", "-ldflags=-w", "-o", "archiver", ".")
	require.Equal(t, published.Version+" <nil>\n", goTool(t, dir, env, "list", "-m", "-f", "{{.Version}} {{.Replace}}", ourModule))
	return filepath.Join(dir, "archiver")
}

// publish returns the URL of a module proxy that serves the checkout. The module cache has all other modules already.
func publish(t *testing.T, published module.Version) (proxy string) {
	escaped, err := module.EscapePath(published.Path)
	require.NoError(t, err)
	var archive bytes.Buffer
	require.NoError(t, zip.CreateFromDir(&archive, published, root))
	goMod, err := os.ReadFile(filepath.Join(root, "go.mod"))
	require.NoError(t, err)

	dir := t.TempDir()
	versions := filepath.Join(dir, escaped, "@v")
	require.NoError(t, os.MkdirAll(versions, 0o700))
	for extension, content := range map[string][]byte{
		".zip": archive.Bytes(), ".mod": goMod, ".info": fmt.Appendf(nil, `{"Version":%q}`, published.Version),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(versions, published.Version+extension), content, 0o600))
	}

	cache := strings.TrimSpace(goTool(t, root, nil, "env", "GOMODCACHE"))
	t.Cleanup(func() {
		downloads, _ := filepath.Glob(filepath.Join(cache, "cache/download", escaped, "@v", published.Version+".*"))
		for _, path := range append(downloads, filepath.Join(cache, escaped+"@"+published.Version)) {
			require.NoError(t, os.RemoveAll(path))
		}
	})
	return "file://" + filepath.ToSlash(dir)
}

func goTool(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	require.NoError(t, err, "go %s", args)
	return string(out)
}
