// Package recovery notices lost state, and mends it.
//
// An order has three witnesses: the SQL databases, the Kafka topics and the provider. A restored backup, a failover to
// a lagging standby or a wiped topic takes one or two of them back in time, and the others still know what happened.
// The order service, the payment service and the dead letters each plug in, so this package knows none of their tables.
//
// # Noticing
//
// Each service runs a [Monitor], which compares its database with Kafka and raises an [Alarm]. While the database holds
// an alarm, every service that uses it stands still.
//
//	monitor.go    when to compare, and how a service waits
//	compare.go    what shows that a store has gone back
//	heartbeat.go  moves the count after a write that makes no event
//	owner.go      which database the topics belong to
//	store.go      the SQL, and alarm.go the causes
//
// # Mending
//
// [Recover] is `payonce recover`. It keeps no state but the alarm, so it can be killed and run again.
//
//	recover.go   the steps, and the period that was lost
//	refuse.go    stops a run that was given the wrong database
//	services.go  what each service provides
//	gather.go    asks the witnesses, and notes their answers on disk (facts.go); gather_operations.go has more of them
//	evidence.go  weighs what the witnesses say of one order
//	plan.go      decides what one order needs; it does no I/O
//	operations.go  does the same for its cancel, capture, wait, refunds and disputes
//	mend.go      carries that out, a page of orders at a time
//	restate.go   passes the ledger's state on, to the order service and to Kafka
//	keys.go      finds two orders for one Idempotency-Key, and fails one
//	references.go  finds two orders that were charged for one reference
//
// Rows that `payonce prune` has deleted are no loss: see horizon.go.
//
// # Gaps
//
// Records that retention deletes unread are a smaller loss, since the databases still have their orders.
// The services mend that by themselves, with no alarm: see gap.go.
package recovery
