//go:build !linux

package testenv

// LowerPriority does nothing outside Linux.
func LowerPriority() {}
