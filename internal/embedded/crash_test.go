package embedded

import (
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
)

const childDirVariable = "PAYONCE_TEST_EMBEDDED_DIR"

// TestMain doubles as the process that the crash tests kill.
func TestMain(m *testing.M) {
	dir := os.Getenv(childDirVariable)
	if dir == "" {
		os.Exit(m.Run())
	}
	broker, err := StartBroker(BrokerConfig{Dir: dir})
	if err != nil {
		log.Fatal(err)
	}
	registry, err := NewRegistry(dir)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(broker.Addr(), httptest.NewServer(registry).URL)
	_, _ = io.Copy(io.Discard, os.Stdin) // ends with the parent
}

type child struct {
	broker, registry string
	kill             func()
}

func startChild(t *testing.T, dir string) child {
	t.Helper()
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), childDirVariable+"="+dir)
	cmd.Stderr = os.Stderr
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	c := child{kill: func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}}
	t.Cleanup(c.kill)
	_, err = fmt.Fscanln(out, &c.broker, &c.registry)
	require.NoError(t, err)
	return c
}

// leaveOpen commits one transaction and leaves a second one open, with a
// timeout that is longer than any test waits.
func leaveOpen(t *testing.T, addr string) {
	t.Helper()
	createTopic(t, addr)
	client := connect(t, addr, kgo.TransactionalID("writer"), kgo.TransactionTimeout(10*time.Minute))
	require.NoError(t, client.BeginTransaction())
	produce(t, client, "committed")
	require.NoError(t, client.EndTransaction(patient(t), kgo.TryCommit))
	require.NoError(t, client.BeginTransaction())
	produce(t, client, "open")
	client.Close()
}

func requireOnlyCommitted(t *testing.T, dir string) {
	t.Helper()
	b := start(t, BrokerConfig{Dir: dir})
	partition := b.cluster.PartitionInfo(topic, 0)
	assert.Equal(t, partition.HighWatermark, partition.LastStableOffset, "readers are held up")
	produce(t, connect(t, b.Addr()), "later")
	assert.Equal(t, []string{"committed", "later"}, readThrough(t, b.Addr(), "later"))
}

func TestKillAbortsAnOpenTransaction(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := startChild(t, dir)
	leaveOpen(t, c.broker)
	c.kill()
	requireOnlyCommitted(t, dir)
}

func TestKillAbortsATransactionLeftByACleanStop(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	b := start(t, BrokerConfig{Dir: dir})
	leaveOpen(t, b.Addr())
	b.Close()
	startChild(t, dir).kill()
	requireOnlyCommitted(t, dir)
}

func TestRegistrySurvivesAKill(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), patient(t)
	c := startChild(t, dir)
	before := clientOf(t, c.registry)
	setLevel(t, before, "s", sr.CompatFull)
	saved, err := before.CreateSchema(ctx, "s", record(fieldA))
	require.NoError(t, err)
	c.kill()

	after := clientOf(t, startChild(t, dir).registry)
	other, err := after.CreateSchema(ctx, "other", record(fieldB))
	require.NoError(t, err)
	assert.NotEqual(t, saved.ID, other.ID)

	found, err := after.SchemaByVersion(ctx, "s", 1)
	require.NoError(t, err)
	assert.Equal(t, saved, found)
	_, err = after.CreateSchema(ctx, "s", record())
	assert.Equal(t, 409, codeOf(t, err), "dropping a field is refused only if the level survived")
}
