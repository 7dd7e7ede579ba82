package rig

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"testing"
	"time"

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
		peak := p.peakMB()
		require.Positive(b, peak, "payonce %s has ended", p.args[0])
		b.ReportMetric(peak, p.args[0]+"-MB")
		assert.Less(b, peak, float64(memoryMB), "peak MB of payonce %s", p.args[0])
	}
}

// AwaitPeakMB waits for a command to succeed, and returns its peak resident size. It fails above 256 MB.
func (p *Process) AwaitPeakMB() (peak float64) {
	p.t.Helper()
	for ; !p.Exited(); time.Sleep(20 * time.Millisecond) {
		peak = max(peak, p.peakMB())
	}
	require.Zero(p.t, p.Wait())
	assert.Less(p.t, peak, float64(memoryMB), "peak MB of payonce %s", p.args[0])
	return peak
}

// peakMB is 0 once the process has ended.
func (p *Process) peakMB() float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.child.Pid()))
	found := peakResident.FindSubmatch(status)
	if found == nil {
		return 0
	}
	kib, _ := strconv.ParseFloat(string(found[1]), 64)
	return kib * 1024 / 1e6
}
