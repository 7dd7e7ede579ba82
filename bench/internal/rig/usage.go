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
	_, used, err := readStat(p.child.Pid())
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

// readStat gives a process's parent, and its CPU time with that of its ended children.
func readStat(pid int) (parent int, used time.Duration, err error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, 0, err
	}
	return parseStat(stat)
}

func parseStat(stat []byte) (parent int, used time.Duration, err error) {
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 15 {
		return 0, 0, fmt.Errorf("no CPU times in %q", stat)
	}
	for _, field := range fields[11:15] {
		ticks, _ := strconv.Atoi(field)
		used += time.Duration(ticks) * clockTick
	}
	parent, err = strconv.Atoi(fields[1])
	return parent, used, err
}

// familyCPU includes the living children, which do all of PostgreSQL's work.
func familyCPU(head int) (total time.Duration, err error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, notPid := strconv.Atoi(entry.Name()); notPid == nil {
			if parent, used, gone := readStat(pid); gone == nil && (pid == head || parent == head) {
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
		if stat, gone := os.ReadFile(thread); gone == nil && bytes.Contains(stat, []byte("CompilerThre")) {
			_, used, _ := parseStat(stat)
			total += used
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
