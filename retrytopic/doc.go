// Package retrytopic moves a failing record along a chain of Kafka topics, each with
// a longer delay, and at last to a dead-letter topic, so that it never holds up
// the records behind it.
//
// [Run] puts a Watermill handler behind a whole [Chain]. [NewConsumer] serves one of its topics,
// so that each can have a process of its own. With a router of your own, use [Chain.Middleware].
//
// The handler's error picks the way:
//
//	nil                     the record is done
//	Retry(cause, err)       on to the next retry topic, or after the last to the dead letters
//	DeadLetter(cause, err)  straight to the dead letters
//	Wait(err)               delivered again in place, and no attempt is spent
//
// Any other error, and a panic, counts as Retry.
//
// # Guarantees
//
//   - A hop to the next topic is one Kafka transaction with the consumer's position, so
//     read_committed readers find the record in exactly one place.
//   - A hop keeps the key, the value, the message's UUID and your headers. It adds
//     headers that say what has failed so far: see [ParseHeaders].
//   - A retry is never delivered before its delay has passed.
//   - A record that the next topic refuses becomes a dead letter, cut down if need be.
//
// # Limits
//
// The topics must exist, and nothing here reads the dead letters: see [ReplayHeaders]. A retried
// record can be overtaken by later ones with the same key. The limits of package txkafka apply too.
//
// Each attempt is an OpenTelemetry span, which continues the record's traceparent header.
package retrytopic
