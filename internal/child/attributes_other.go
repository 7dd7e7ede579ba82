//go:build !linux

package child

import "syscall"

// Attributes are the defaults: only Linux can end a process with its parent.
func Attributes() *syscall.SysProcAttr { return nil }
