package gateway

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/kafka"
)

const leaveTimeout = 2 * time.Second

// membership holds a consumer's place in its group, and fetches nothing. Reading
// is left to a plain client, so that a subscription, an assignment and a seek
// all come to the same thing: these partitions, from these offsets.
type membership struct {
	client *kgo.Client
	topics map[string]*topic // by full name

	mu     sync.Mutex
	owned  map[partition]grant
	grants grant
}

// A grant numbers each time that the group gives us a partition. If we lose one and get it back, the
// new number shows that our cursor is stale: another member may have read on meanwhile.
type grant int

func join(cfg kafka.Config, group string, topics []*topic) (m *membership, err error) {
	m = &membership{topics: map[string]*topic{}, owned: map[partition]grant{}}
	for _, t := range topics {
		m.topics[t.fullName] = t
	}
	names := slices.Collect(maps.Keys(m.topics))
	m.client, err = cfg.NewClient(append(cfg.Cluster().Group(group),
		kgo.ConsumeTopics(names...),
		kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(m.update(func(p partition) { m.grants++; m.owned[p] = m.grants })),
		kgo.OnPartitionsRevoked(m.update(func(p partition) { delete(m.owned, p) })),
		kgo.OnPartitionsLost(m.update(func(p partition) { delete(m.owned, p) })),
	)...)
	if err != nil {
		return nil, err
	}
	m.client.PauseFetchTopics(names...)
	return m, nil
}

func (m *membership) update(change func(partition)) func(context.Context, *kgo.Client, map[string][]int32) {
	return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		m.mu.Lock()
		defer m.mu.Unlock()
		for name, numbers := range partitions {
			for _, number := range numbers {
				change(partition{m.topics[name], number})
			}
		}
	}
}

// current returns the partitions owned now.
func (m *membership) current() map[partition]grant {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.owned)
}

// clientError returns what the client has to say about the group, such as a refusal
// to let it join. Unread, such errors would pile up.
func (m *membership) clientError() error {
	return m.client.PollFetches(nil).Err() //nolint:staticcheck // nil asks the client not to wait
}

func (m *membership) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	_ = m.client.LeaveGroupContext(ctx) // failing that, the session times out
	m.client.Close()
}
