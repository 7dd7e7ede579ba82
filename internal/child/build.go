package child

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
)

// Payonce is the package of the payonce binary.
const Payonce = "example.com/payonce/cmd/payonce"

// Build says which Go program to build, and how.
type Build struct {
	Package string
	Output  string   // the path of the binary
	Flags   []string // for go build, such as -race or -overlay
	Dir     string   // where go runs; empty means the current folder
	Env     []string // nil means the parent's
}

// Run builds the program. An error carries the compiler's output.
func (b Build) Run(ctx context.Context) error {
	// Without the commit stamped into it, an unchanged program is not linked again.
	args := slices.Concat([]string{"build", "-buildvcs=false", "-o", b.Output}, b.Flags, []string{b.Package})
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Env = b.Dir, b.Env
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build %s: %w\n%s", b.Package, err, out)
	}
	return nil
}
