package limits

import (
	"os"
	"testing"

	"example.com/payonce/e2e/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }
