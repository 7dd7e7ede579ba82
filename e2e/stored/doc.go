// Package stored tests that today's binary opens what a release stored, and finishes its waiting work.
//
// Each folder of testdata holds one version of the stored formats, as two archives that a released
// binary wrote: a `demo --data` folder on SQLite, and one with a dump of PostgreSQL. Never change
// them. After a release that changes a format, add a folder. It takes PostgreSQL and pg_dump:
//
//	scripts/parts.sh start && eval "$(scripts/parts.sh env)"
//	go test ./e2e/stored -run TestRecord -args -release /path/to/payonce -into testdata/v2
//
// One test runs a released binary beside today's, as during an upgrade:
//
//	go test ./e2e/stored -run TestAReleasedProcess -args -upgrade-from /path/to/payonce
package stored
