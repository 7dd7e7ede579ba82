package rig

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	startPatience = 3 * time.Minute
	// clockTick is the unit of CPU times in /proc, which Linux keeps fixed.
	clockTick = 10 * time.Millisecond
)

// Process is a program that the rig started.
type Process struct {
	Address string // where it serves HTTP, if it does

	cmd   *exec.Cmd
	log   string
	ended chan struct{}
}

func (r *Rig) launch(label string, env []string, program string, args ...string) (*Process, error) {
	p := &Process{cmd: exec.Command(program, args...), log: filepath.Join(r.logs, label+".log"), ended: make(chan struct{})}
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = append(cleanEnv(), env...), log, log
	if err := p.cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", label, err)
	}
	go func() {
		_ = p.cmd.Wait() // alive reports it
		close(p.ended)
	}()
	return p, nil
}

// Serve starts a program that takes --listen, and waits until its /readyz says yes.
func (r *Rig) Serve(ctx context.Context, label string, env []string, program string, args ...string) (*Process, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := free.Addr().String()
	_ = free.Close()

	p, err := r.launch(label, env, program, append(args, "--listen", address)...)
	if err != nil {
		return nil, err
	}
	p.Address = address
	err = Await(ctx, label+" to be ready", startPatience, func() (bool, error) {
		return p.get(ctx, "/readyz", func(io.Reader) error { return nil }) == nil, p.alive()
	})
	if err != nil {
		p.kill()
		return nil, err
	}
	return p, nil
}

// URL is the base of the process's routes.
func (p *Process) URL() string { return "http://" + p.Address }

func (p *Process) get(ctx context.Context, path string, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL()+path, nil)
	if err != nil {
		return err
	}
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s: %s", path, res.Status)
	}
	return read(res.Body)
}

func (p *Process) alive() error {
	select {
	case <-p.ended:
		log, _ := os.ReadFile(p.log)
		return fmt.Errorf("a process ended (%s), and %s says: %s", p.cmd.ProcessState, p.log, tail(log))
	default:
		return nil
	}
}

// Stop lets the process finish what it has in flight.
func (p *Process) Stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.ended:
	case <-time.After(30 * time.Second):
		p.kill()
	}
}

func (p *Process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.ended
}

// CPU is the processor time that the process has used.
func (p *Process) CPU() (time.Duration, error) {
	if err := p.alive(); err != nil {
		return 0, err
	}
	_, used, err := readStat(p.cmd.Process.Pid)
	return used, err
}

// PeakMB is the most memory that the process has ever had resident.
func (p *Process) PeakMB() (float64, error) {
	if err := p.alive(); err != nil {
		return 0, err
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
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
