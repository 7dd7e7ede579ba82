package rig

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// clockTick is the unit of CPU times in /proc, which Linux keeps fixed.
const clockTick = 10 * time.Millisecond

// CPU is the processor time that the process has used.
func (p *Process) CPU() (time.Duration, error) {
	if err := p.alive(); err != nil {
		return 0, err
	}
	_, used, err := processCPU(p.child.Pid())
	return used, err
}

// PeakMB is the most memory that the process has ever had resident.
func (p *Process) PeakMB() (float64, error) {
	if err := p.alive(); err != nil {
		return 0, err
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.child.Pid()))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		return 0, fmt.Errorf("read the peak of memory: %w", err)
	}
	return kibibytes * 1024 / 1e6, nil
}

// processCPU gives a process's parent, and its CPU time with that of its ended children.
// Only the children's part is counted in ticks.
func processCPU(pid int) (parent int, used time.Duration, err error) {
	line, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, 0, err
	}
	s, err := parseStat(line)
	if err == nil {
		used, err = cpuClock(pid)
	}
	return s.parent, used + s.children, err
}

type stat struct {
	parent        int
	own, children time.Duration
}

func parseStat(line []byte) (s stat, err error) {
	fields := strings.Fields(string(line[bytes.LastIndexByte(line, ')')+1:]))
	if len(fields) < 15 {
		return s, fmt.Errorf("no CPU times in %q", line)
	}
	userAndSystem := func(at int) time.Duration {
		user, _ := strconv.Atoi(fields[at])
		system, _ := strconv.Atoi(fields[at+1])
		return time.Duration(user+system) * clockTick
	}
	s.own, s.children = userAndSystem(11), userAndSystem(13)
	s.parent, err = strconv.Atoi(fields[1])
	return s, err
}

// familyCPU includes the living children, which do all of PostgreSQL's work.
func familyCPU(head int) (total time.Duration, err error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, notPid := strconv.Atoi(entry.Name()); notPid == nil {
			if parent, used, gone := processCPU(pid); gone == nil && (pid == head || parent == head) {
				total += used
			}
		}
	}
	return total, err
}

// BrokerCompiling is the CPU time that the compilers of Kafka's JVM have used.
func (r *Rig) BrokerCompiling() (total time.Duration, err error) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", r.pids["kafka"]))
	for _, thread := range threads {
		if line, gone := os.ReadFile(thread); gone == nil && bytes.Contains(line, []byte("CompilerThre")) {
			s, _ := parseStat(line)
			total += s.own
		}
	}
	return total, err
}

// Idle is how long the machine's cores have had nothing to do, or waited for a disk.
func Idle() (time.Duration, error) {
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, err
	}
	var busy, idle, waiting int64
	if _, err := fmt.Sscanf(string(stat), "cpu %d %d %d %d %d", &busy, &busy, &busy, &idle, &waiting); err != nil {
		return 0, fmt.Errorf("read /proc/stat: %w", err)
	}
	return time.Duration(idle+waiting) * clockTick, nil
}
