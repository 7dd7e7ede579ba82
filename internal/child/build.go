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
	return b.goCommand(ctx, slices.Concat([]string{"build", "-buildvcs=false", "-o", b.Output}, b.Flags, []string{b.Package}))
}

// RunCached is Run for a program that the tests of many packages need. It links the program once for all of them,
// since `go run` keeps what it links in the build cache and `go build` does not. It needs cp, which Windows lacks.
func (b Build) RunCached(ctx context.Context) error {
	return b.goCommand(ctx, slices.Concat([]string{"run", "-buildvcs=false", "-exec=cp"}, b.Flags, []string{b.Package, b.Output}))
}

func (b Build) goCommand(ctx context.Context, args []string) error {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Env = b.Dir, b.Env
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build %s: %w\n%s", b.Package, err, out)
	}
	return nil
}
