// Package clients proves that programs which share no code with the pipeline
// can work with it: Python's confluent-kafka and Stripe libraries, and a Kafka
// Streams job. Its tests skip unless PAYONCE_TEST_BROKERS names a real Kafka.
package clients
