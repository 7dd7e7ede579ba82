package preflight

import (
	"context"

	"example.com/payonce/internal/kafka"
)

// Cluster checks what setup needs of Kafka too.
func Cluster(cluster kafka.Config) []Check {
	return []Check{{"Kafka answers, and has the transactions that we need", cluster.Ping}}
}

// Topics checks the topics of a pipeline with that many retry topics.
func Topics(cluster kafka.Config, retryTopics int) []Check {
	var names []string
	for _, topic := range kafka.PipelineTopics(retryTopics) {
		names = append(names, topic.Name)
	}
	return []Check{{"the topics exist", func(ctx context.Context) error { return kafka.CheckTopics(ctx, cluster, names...) }}}
}
