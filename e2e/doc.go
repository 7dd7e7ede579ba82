// Package e2e is the pipeline's specification: a file for each guarantee, and a test for each
// way in which it could be broken.
//
// The tests start the real binary and judge it from outside, by the HTTP API, the provider's list
// of charges and the topics as a read_committed reader sees them. They run on embedded parts, or
// on real Kafka and PostgreSQL when PAYONCE_TEST_BROKERS and PAYONCE_TEST_DATABASE are set.
// Start with promises_test.go.
package e2e
