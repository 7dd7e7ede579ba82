package testenv

import (
	"os"
	"strconv"
	"syscall"
)

// LowerPriority does what `nice -n 5` does, for this process and those that it starts afterwards. Call it in TestMain.
// It only saves time, so it ignores errors.
func LowerPriority() {
	// Linux keeps a priority for each thread, and reports it as 20 minus the niceness.
	priority, err := syscall.Getpriority(syscall.PRIO_PROCESS, 0)
	if err != nil {
		return
	}
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		if id, err := strconv.Atoi(thread.Name()); err == nil {
			_ = syscall.Setpriority(syscall.PRIO_PROCESS, id, 20-priority+5)
		}
	}
}
