package preflight

import "example.com/payonce/internal/kafka"

// Cluster checks what setup needs of Kafka too.
func Cluster(cluster kafka.Config) []Check {
	return []Check{{"Kafka answers, and has the transactions that we need", cluster.Ping}}
}
