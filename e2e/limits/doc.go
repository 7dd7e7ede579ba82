// Package limits holds the benchmarks behind docs/limits.md. Each runs the real binary under a
// 512 MiB cap, drives it at a limit and past it, and reports its peak memory and how long a refusal took.
//
//	go test ./e2e/limits -run '^$' -bench . -benchtime 1x
package limits
