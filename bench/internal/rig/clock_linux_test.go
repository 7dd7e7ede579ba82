package rig

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCPUTimeIsFinerThanAClockTick(t *testing.T) {
	t.Parallel()
	require.Eventually(t, func() bool {
		_, used, err := processCPU(os.Getpid())
		return err == nil && used%time.Millisecond != 0
	}, 10*time.Second, time.Millisecond)
}
