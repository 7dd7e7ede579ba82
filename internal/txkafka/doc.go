// Package txkafka is a Watermill Subscriber and Publisher for Kafka that
// handles many records of a partition at once, and commits what handlers
// produce in the same transaction as the consumer's position.
//
// It guarantees that:
//
//   - Every record is delivered until it is acked. A Nack delivers it again
//     after a backoff.
//   - The outputs of exactly one acked delivery of each record become visible to
//     read_committed readers. A handler can run more than once for a record, so
//     its effects outside Kafka must be idempotent.
//   - Records of a partition with the same key are handled one at a time, in
//     order. Others do not wait for them, up to Tuning.MaxInFlight.
//   - Memory is bounded whatever the backlog.
//
// A record goes through these files in turn: session.go fetches it, flow.go
// decides when it may start, delivery.go hands it to Watermill, and commit.go
// commits its outputs together with the state kept by progress.go.
package txkafka
