package child

import "syscall"

// Attributes end a child with its parent, even when the parent is killed. They also give the
// child its own process group, so that Ctrl-C reaches only the parent, which then cleans up.
func Attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
