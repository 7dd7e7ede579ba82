package e2e

import (
	"os"
	"testing"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

func TestMain(m *testing.M) {
	// This is by far the longest package. It runs enough tests to fill two cores, and gives way to the
	// packages beside it, which would otherwise starve and then run alone at the end.
	// Real parts take their own share of the cores, and would starve this package instead.
	if !testenv.RealDatabase() {
		testenv.RaiseParallelism(10)
		testenv.LowerPriority()
	}
	os.Exit(rig.Main(m))
}
