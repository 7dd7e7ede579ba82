// Package faults tries to make the pipeline break its promises, and checks from outside that it
// does not. The services run as separate processes of the real binary, and all their connections
// pass through a proxy. The product has no hook for any of this.
//
//	go test ./e2e/faults -timeout 0 -v -run TestFaults -args -seed 1 -duration 20m -report /tmp/faults
//	go test ./e2e/faults -timeout 0 -v -run TestLoneBroker -args -kills 20
//	go test ./e2e/faults -timeout 0 -v -run TestLosses -args -seed 1 -losses 10
//	go test ./e2e/faults -v -args -parts real
//
// The tests:
//
//   - TestShortRun: ten seconds of faults on the embedded broker and SQLite. The only one that runs unasked.
//   - TestFaults: seeded, overlapping faults on three Kafka brokers and PostgreSQL, with the default
//     timeouts. It writes report.md, report.json and timeline.svg.
//   - TestLoneBrokerIsKilled: restarts a pipeline's only broker under load, -kills times, and requires
//     that the broker skipped transaction markers and that no promise broke.
//   - TestLosses: restores the databases, fails over to a lagging standby and wipes Kafka, with `payonce recover` after each.
//   - TestTransactions: topics made beforehand, late requests at transaction.version 0, and lost markers with and without the rights to repair them.
//   - TestCrashAtEachStep: SIGKILL before and after each network call of the relays, the charge handler and the sweep.
//   - TestBrokenSafeguardsAreCaught: removes one safeguard at a time, and expects the checker and the audit to notice.
//
// In the first four, some orders are scheduled, cancelled, authenticated, captured, refunded or disputed (operations.go),
// and the provider's webhooks are lost, repeated and reordered.
// In the first two, `payonce notify` sends webhooks to a shop that is in turn up, down, slow and answering 500.
//
// All but the first run when any flag is given, or PAYONCE_TEST_REQUIRE_REAL is set. They start parts of
// their own with scripts/parts.sh. A seed fixes the faults and the orders, though not how they interleave.
package faults
