// Package deadletter stores the records of a dead-letter topic, and lets an operator replay, discard or resolve them.
//
// Every record is stored once, with its exact bytes, however often Kafka delivers it. A stored letter is closed once:
// by a replay, a discard, a resolution or the reconciler, whichever comes first. An order has at most one open letter.
// The package never reads the ledger or calls the provider itself. It asks a [Work], which the payment service implements.
//
// # Where to start
//
// Read letter.go for the states of a letter, and work.go for what is asked of the payment service. Then follow one
// letter from the topic to its replay:
//
//  1. consumer.go reads the record from the topic with watermill-kafka.
//  2. ingest.go stores it as an open letter. It holds the order too, if the last attempt has not.
//  3. api.go receives the operator's POST /v1/dead-letters/{id}/replay.
//  4. replay.go closes the letter, releases the order and adds the record to the outbox, in one SQL transaction.
//  5. The outbox's relay, which service.go starts, publishes the record to the first retry topic.
//
// # The other files
//
// Calls run down this list, never up:
//
//   - service.go starts everything.
//   - api*.go serve the routes, and consumer*.go read the topic.
//   - job_*.go start and run bulk replays and discards. job_credit.go has the rule by which a replay feels its way.
//   - ingest*.go, replay*.go, discard.go, resolve.go, reconcile.go, show.go, summary.go and recover.go each do one thing
//     with letters. They decide what goes into a transaction.
//   - claim.go, doubt.go, call.go, activity.go and clock.go hold the steps that those share.
//   - store*.go hold all the SQL, as functions that take a database or a transaction.
//
// The rest, such as letter.go, incoming.go and job.go, hold types and pure functions.
package deadletter
