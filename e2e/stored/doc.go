// Package stored tests that today's binary opens what a release stored, and finishes its waiting work.
//
// Each folder of testdata holds one version of the stored formats, as two archives that a released
// binary wrote: a `demo --data` folder on SQLite, and one with a dump of PostgreSQL. Never change
// them. After a release that changes a format, add a folder. It takes PostgreSQL and pg_dump:
//
//	scripts/parts.sh start && eval "$(scripts/parts.sh env)"
//	go test ./e2e/stored -run TestRecord -args -release /path/to/payonce -into testdata/v2
//
// Two tests build the first release from git's history and run it beside today's code, on real Kafka and
// PostgreSQL. To make the rolling upgrade longer and busier:
//
//	go test ./e2e/stored -v -timeout 1h -run TestARollingUpgrade -parallel 1 -args -rate 100 -stage 10s
package stored
