package testenv

import (
	"fmt"
	"os/exec"
	"strings"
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
