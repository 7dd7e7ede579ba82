//go:build unix

package child_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/child"
)

func shell(t *testing.T, logFile, script string) *child.Process {
	p, err := child.Start(child.Command{Program: "sh", Args: []string{"-c", script}, LogFile: logFile})
	require.NoError(t, err)
	t.Cleanup(p.Kill)
	return p
}

func TestAWaitEndsWithTheProcessAndSaysWhy(t *testing.T) {
	t.Parallel()
	_, err := shell(t, "", "echo no database >&2; exit 3").AwaitURL(t.Context())
	require.ErrorContains(t, err, "exit status 3")
	require.ErrorContains(t, err, "no database")
}

func TestALogFileKeepsEveryRunButOutputIsOneRuns(t *testing.T) {
	t.Parallel()
	log := filepath.Join(t.TempDir(), "log")
	shell(t, log, "echo msg=listening address=127.0.0.1:1").Wait()
	url, err := shell(t, log, "echo msg=listening address=127.0.0.1:2").AwaitURL(t.Context())
	require.NoError(t, err)
	require.Equal(t, "http://127.0.0.1:2", url)
	content, err := os.ReadFile(log)
	require.NoError(t, err)
	require.Regexp(t, `:1\n.*:2\n`, string(content))
}

func TestStopKillsOnlyAProcessThatOutlastsItsGracePeriod(t *testing.T) {
	t.Parallel()
	willing := shell(t, "", "exec sleep 600")
	willing.Stop(time.Minute)
	require.Equal(t, "signal: terminated", willing.Wait().String())

	stubborn := shell(t, "", "trap '' TERM; echo ready; exec sleep 600")
	require.NoError(t, stubborn.Await(t.Context(), func() bool { return stubborn.Output() != "" }))
	stubborn.Stop(10 * time.Millisecond)
	require.Equal(t, "signal: killed", stubborn.Wait().String())
}
