// Package payment charges each order at most once and publishes one result for
// it: after a crash, a lost reply, a duplicate record, or a replay days later.
// A payment that is paid was charged once; one that failed is never charged.
//
// Start reading at charge.go. Calls run one way, from the top of this list to its bottom:
//
//	callers     consumer.go (Kafka), deadletter.go and salvage.go (dead letters), api.go (HTTP), bind.go, recover.go
//	records     record.go and order.go turn a Kafka record into an attempt at an order
//	failures    failure.go and classify.go say where a failed record goes, and write that down
//	operations  charge.go, resolve.go, sync.go and cancel.go; duplicates.go and resend.go serve repeated records
//	the intent  intent.go gives each order one intent, and find.go looks for it at the provider
//	an attempt  attempt.go is the type that the operations and the intent's steps are methods of
//	provider    guarded.go calls the adapter through internal/resilience; binding.go checks whose it is,
//	            and behind.go that it knows no more than the ledger
//	ledger      ledger*.go, hold.go and reference.go have the SQL, payment.go the states, and history.go the failed attempts
//
// Only the callers and record.go use the Service, which service.go wires together.
package payment
