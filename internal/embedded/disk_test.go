package embedded

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestWhatIsStoredAfterATornWriteSurvivesAKill(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	b := start(t, BrokerConfig{Dir: dir})
	createTopic(t, b.Addr())
	client := connect(t, b.Addr(), kgo.TransactionalID("writer"), kgo.TransactionTimeout(time.Minute))
	write := func(value string, end kgo.TransactionEndTry, position int64) {
		require.NoError(t, client.BeginTransaction())
		produce(t, client, value)
		require.NoError(t, client.EndTransaction(patient(t), end))
		offsets := kadm.Offsets{topic: {0: {Topic: topic, At: position, LeaderEpoch: -1}}}
		require.NoError(t, kadm.NewClient(client).CommitAllOffsets(patient(t), "readers", offsets))
	}
	write("before", kgo.TryCommit, 1)

	indexes, err := filepath.Glob(filepath.Join(dir, "partitions", "*", "*.idx"))
	require.NoError(t, err)
	require.NotEmpty(t, indexes)
	for _, path := range append(indexes, filepath.Join(dir, "groups.log")) {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, append(content, content[:9]...), 0o600))
		b.disk.Logf(kfake.LogLevelWarn, "%v", &fs.PathError{Op: "write", Path: path, Err: syscall.ENOSPC})
	}
	write("aborted", kgo.TryAbort, 2)
	write("after", kgo.TryCommit, 3)

	killed := t.TempDir()
	require.NoError(t, os.CopyFS(killed, os.DirFS(dir)))
	b = start(t, BrokerConfig{Dir: killed})
	require.EqualValues(t, 3, b.cluster.GroupInfo("readers").Commits[topic][0].Offset)
	require.Equal(t, []string{"before", "after"}, readThrough(t, b.Addr(), "after"))
}
