// Package payment charges each order at most once and publishes one result for
// it: after a crash, a lost reply, a duplicate record, or a replay days later.
// A payment that is paid was charged once; one that failed is never charged.
// It also cancels, captures and refunds, and makes each refund at most once.
//
// Start reading at charge.go. Calls run one way, from the top of this list to its bottom:
//
//	callers     consumer.go and command.go (Kafka), deadletter.go and salvage.go (dead letters), api*.go and webhook.go (HTTP),
//	            sweep.go and scan.go (time; pauses.go says when), bind.go, recover.go
//	records     record.go and order.go turn a Kafka record into an attempt at an order
//	failures    failure.go and classify.go say where a failed record goes, and write that down
//	operations  charge.go, waiting.go, cancel.go, capture.go, refund*.go, dispute.go, resolve.go and sync.go;
//	            extra_*.go give back a charge that pays no order; duplicates.go and resend.go serve repeated records
//	the intent  intent.go gives each order one intent, and find.go looks for it at the provider;
//	            onecall.go is for a provider that has none
//	an attempt  attempt.go is the type that the operations and the intent's steps are methods of
//	provider    guarded*.go call the adapter through internal/resilience; binding.go checks whose it is,
//	            and behind.go that it knows no more than the ledger
//	ledger      ledger*.go, hold.go and reference.go have the SQL; payment.go has the table of transitions, aggregate.go
//	            what they work on, history.go the failed attempts, and sends.go the count of a refund's sends
//
// Only the callers, record.go and resend.go use the Service, which service.go wires together.
package payment
