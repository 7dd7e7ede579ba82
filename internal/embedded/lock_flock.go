//go:build linux || darwin || freebsd || netbsd || openbsd

package embedded

import (
	"errors"
	"os"
	"syscall"
)

func lock(file *os.File) error {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return errors.New("another broker is using it")
	}
	return nil // a file system without locks is still usable
}

// unlock does not wait for the file to close, since a child process that is
// just starting may hold a copy of it.
func unlock(file *os.File) { _ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN) }
