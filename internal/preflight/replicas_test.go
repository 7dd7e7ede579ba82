package preflight

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/kafka"
)

// The rest of these checks are tested through `payonce doctor`, in package e2e, where no replica can fall behind.
func TestReplicasThatAreOutOfSyncAreAFaultOnlyIfTheyStopWrites(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		brokers, replicas, inSync int
		stops                     bool
	}{{3, 3, 1, true}, {3, 3, 2, false}, {1, 1, 1, false}} {
		topic := kafka.TopicState{Replicas: c.replicas, InSync: c.inSync, Settings: map[string]string{"min.insync.replicas": "2"}}
		cluster := kafka.ClusterState{Brokers: c.brokers, Internal: map[string]kafka.TopicState{kafka.OffsetsTopic: topic, kafka.TransactionsTopic: topic}}
		_, ours := checkReplicas(c.brokers, map[string]kafka.TopicState{"orders": topic})
		_, internal := checkInternalTopics(cluster)
		for _, err := range []error{ours, internal} {
			r, _ := errors.AsType[remark](err)
			require.Equal(t, c.stops, r.status == Failed, "%+v: %v", c, err)
		}
	}
}

func TestReplicasThatAreOutOfSyncAreNotCalledEnoughUnseen(t *testing.T) {
	t.Parallel()
	_, err := checkReplicas(3, map[string]kafka.TopicState{"orders": {Replicas: 3, InSync: 1}})
	require.ErrorContains(t, err, "min.insync.replicas cannot be read")
}
