// Package txkafka is a Watermill Subscriber and Publisher for Kafka that
// handles many records of a partition at once, and commits what handlers
// produce in the same transaction as the consumer's position.
//
// [PubSub.Run] serves one topic with one handler. With a router of your own, use the
// PubSub as both subscriber and publisher, and add the [Transactional] middleware.
//
// # Guarantees
//
//   - Every record is delivered until it is acked. A Nack delivers it again
//     after a backoff. Package retrytopic moves a failing record aside instead.
//   - The outputs of exactly one acked delivery of each record become visible to
//     read_committed readers. A handler can run more than once for a record, so
//     its effects outside Kafka must be idempotent.
//   - Records of a partition with the same key are handled one at a time, in
//     order. Others do not wait for them, up to Tuning.MaxInFlight.
//   - Memory is bounded whatever the backlog.
//
// # Limits
//
//   - It needs Kafka 3.7 or later, and creates no topic. A new group starts at the oldest record.
//   - An output may have up to 4 MiB. A record that is too large to read is delivered with no value.
//   - The position's metadata lists the unfinished records. Another client in the
//     same group ignores it, and repeats records that were finished.
//   - A restart of Kafka 4.3 or 4.4 can leave a finished transaction open (KAFKA-20734). A running
//     PubSub repairs its own. One whose process has died waits for kafka-transactions.sh.
//
// # Reading the code
//
// A record goes through these files in turn: session.go fetches it, scheduler.go
// decides when it may start, delivery.go hands it to Watermill, and commit.go
// commits its outputs together with the state kept by progress.go.
package txkafka
