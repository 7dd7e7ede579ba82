package rig

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	memoryCap = 512 << 20 // what a small container is given
	memoryMB  = 256       // the most that a service may use, with every input at its limit
)

// Cap makes the process die if it ever asks for more than 512 MiB.
func (p *Process) Cap() *Process {
	p.t.Helper()
	p.Limit(fmt.Sprint("--data=", memoryCap))
	return p
}

// Limit changes one of the process's resource limits, given as an option of prlimit.
func (p *Process) Limit(option string) {
	p.t.Helper()
	if runtime.GOOS != "linux" {
		p.t.Skip("needs prlimit, which only Linux has")
	}
	out, err := exec.Command("prlimit", fmt.Sprint("--pid=", p.child.Pid()), option).CombinedOutput()
	require.NoError(p.t, err, string(out))
}

var peakResident = regexp.MustCompile(`VmHWM:\s+(\d+) kB`)

// ReportMemory adds the peak resident size of each process to the benchmark's line, and fails it above 256 MB.
func ReportMemory(b *testing.B, processes ...*Process) {
	b.Helper()
	for _, p := range processes {
		require.False(b, p.Exited(), "payonce %s has ended", p.args[0])
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.child.Pid()))
		require.NoError(b, err)
		kib, err := strconv.ParseFloat(string(peakResident.FindSubmatch(status)[1]), 64)
		require.NoError(b, err)
		peak := kib * 1024 / 1e6
		b.ReportMetric(peak, p.args[0]+"-MB")
		assert.Less(b, peak, float64(memoryMB), "peak MB of payonce %s", p.args[0])
	}
}
