package child

import "syscall"

// Attributes end a process with the test, even when the test is killed, and leave Ctrl-C to the test.
func Attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
