// Package resilience stands between payments and the provider. It has four parts:
//
//   - A circuit breaker (breaker.go) tells an outage of the provider from one payment's own
//     fault. In an outage payments wait where they are, so that none uses up its retries.
//   - A rate limiter (limiter.go) keeps to the configured rate, starts slowly, and heeds a 429 and a Retry-After.
//   - A pause (pause.go) lets an operator stop all charging, in every process.
//   - An admission queue (queue.go) is where payments wait for the other three.
//
// A process has one [Guard], which holds the four under one lock. Each attempt at a payment
// gets a [Caller] from it, and makes every call to the provider through [Call].
// From those calls, health.go tells an operator how the provider is doing. shared.go keeps the instances in step.
package resilience
