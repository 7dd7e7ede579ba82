// Package regions tests deploy/regions/mm2.properties with Apache Kafka's own MirrorMaker 2,
// between two regional pipelines and an aggregate cluster.
//
// It starts three brokers of its own, so it needs Java and Maven, and runs only when real parts
// are asked for: with PAYONCE_TEST_BROKERS set it skips if they are missing, and with
// PAYONCE_TEST_REQUIRE_REAL set it fails.
package regions
