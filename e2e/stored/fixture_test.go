package stored

import (
	"archive/zip"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

func TestMain(m *testing.M) {
	flag.Parse()
	if *release != "" {
		rig.UseBinary(*release)
	}
	testenv.RaiseParallelism(7) // the rolling upgrades mostly wait for consumer groups, so all run at once
	os.Exit(rig.Main(m))
}

// An archive is a demo's folder with these files added.
const (
	manifestFile = "manifest.json"
	dumpFile     = "postgres.sql" // in place of sqliteFile
	sqliteFile   = "payonce.db"
)

// junkKey is the key of a record on orders that is no order.
const junkKey = "junk"

// manifest says what an archive holds.
type manifest struct {
	Product string
	Orders  []storedOrder
}

// storedOrder is an order and how it must end. Its customer id says where the release left it.
type storedOrder struct {
	*rig.Order
	Foreign bool `json:",omitempty"`
	Status  string
}

// settings keep the stored topics' single partition, and let no call to the provider time out.
func settings(more ...string) []string {
	return append([]string{
		"PAYONCE_LISTEN=127.0.0.1:0", "PAYONCE_PARTITIONS=1", "PAYONCE_RETRY_DELAYS=50ms,100ms", "PAYONCE_SESSION_TIMEOUT=2s",
		"PAYONCE_PROVIDER_TIMEOUT=1m", "PAYONCE_RECONCILE_INTERVAL=0", "PAYONCE_DATABASE_CONNECTIONS=2",
	}, more...)
}

// eachVersion unpacks the named archive of every version, and runs the test on it.
func eachVersion(t *testing.T, archive string, test func(t *testing.T, dir string, m manifest)) {
	paths, err := filepath.Glob(filepath.Join("testdata", "*", archive))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			t.Parallel()
			files, err := zip.OpenReader(path)
			require.NoError(t, err)
			defer files.Close()
			dir := t.TempDir()
			require.NoError(t, os.CopyFS(dir, files))

			content, err := os.ReadFile(filepath.Join(dir, manifestFile))
			require.NoError(t, err)
			var m manifest
			require.NoError(t, json.Unmarshal(content, &m))
			if m.Product != "payonce" {
				t.Skipf("%s was stored by %s, before this clone was renamed: replace it at your first release", path, m.Product)
			}
			test(t, dir, m)
		})
	}
}

// startDemo runs the demo on a folder. An empty database means the SQLite file in that folder.
func startDemo(t *testing.T, dir, database string, flags ...string) *rig.Pipeline {
	t.Helper()
	args := append([]string{"demo", "--rate=0", "--data=" + dir, "--database=" + database}, flags...)
	demo := rig.Exec(t, settings(), args...).AwaitReady()
	broker := regexp.MustCompile(`Kafka +(\S+)`).FindStringSubmatch(demo.Output())
	require.NotNil(t, broker, demo.Output())
	if database == "" {
		database = filepath.Join(dir, sqliteFile)
	}
	p := rig.Attach(t, kafka.Config{Brokers: broker[1:]}, demo.URL()+"/registry", database, demo.URL()+"/provider", settings()...)
	p.Order, p.Payment, p.Retry = demo, demo, demo
	return p
}
