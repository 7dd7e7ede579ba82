//go:build unix

package child

import (
	"errors"
	"syscall"
)

// Freeze stops a process, as a long garbage collection or a migrating machine would.
func (p *Process) Freeze() error { return p.cmd.Process.Signal(syscall.SIGSTOP) }

// AwaitFrozen returns once every thread of a child has stopped, which is some time after Freeze.
// Do not kill the child meanwhile: this call would take its exit status away from Wait.
func (p *Process) AwaitFrozen() error {
	for {
		if _, err := syscall.Wait4(p.Pid(), nil, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// Thaw lets a frozen process go on.
func (p *Process) Thaw() error { return p.cmd.Process.Signal(syscall.SIGCONT) }
