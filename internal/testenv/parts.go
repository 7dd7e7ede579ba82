package testenv

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// PartsScript starts and stops real parts. The path suits a package two folders below the root.
const PartsScript = "../../scripts/parts.sh"

// RunParts runs PartsScript with env as its whole environment. An error carries its output.
func RunParts(env []string, args ...string) error {
	cmd := exec.Command(PartsScript, args...)
	cmd.Env = env
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("parts.sh %s: %w: %s", strings.Join(args, " "), err, out)
	}
	return nil
}

// CleanPartsAtEnd removes the parts that env describes when the test ends. It leaves the job to a
// shell that waits for its input to close, which it also does when go test is interrupted or times out.
func CleanPartsAtEnd(t testing.TB, env []string) {
	t.Helper()
	janitor := exec.Command("bash", "-c", `trap '' INT TERM; read -r; "$0" clean`, PartsScript)
	janitor.Env = env
	input, err := janitor.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, janitor.Start())
	t.Cleanup(func() {
		input.Close()
		assert.NoError(t, janitor.Wait())
	})
}
