//go:build unix

package child

import (
	"errors"
	"os"
	"syscall"
)

// Freeze stops a process, as a long garbage collection or a migrating machine would.
func Freeze(p *os.Process) error { return p.Signal(syscall.SIGSTOP) }

// AwaitFrozen returns once every thread of a child has stopped, which is some time after Freeze.
func AwaitFrozen(p *os.Process) error {
	for {
		if _, err := syscall.Wait4(p.Pid, nil, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}

// Thaw lets a frozen process go on.
func Thaw(p *os.Process) error { return p.Signal(syscall.SIGCONT) }
