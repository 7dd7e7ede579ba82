// Package importable checks that another module can import txkafka and retrytopic.
package importable
