package rig

import (
	"time"

	"golang.org/x/sys/unix"
)

// cpuClock is the processor time of all a process's threads, to the nanosecond. The times in
// /proc come in ticks of 10 ms, and one tick in a window of 5 s is a tenth of the idle target.
func cpuClock(pid int) (time.Duration, error) {
	// This is the id that clock_getcpuclockid(3) gives: the pid, and the scheduler's clock.
	const schedulerClock = 2
	var used unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &used)
	return time.Duration(used.Nano()), err
}
