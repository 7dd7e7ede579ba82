package kafkaclient

import (
	"context"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// coordinators remembers the broker that keeps each group's positions. A request that is sent straight
// to it goes once, and alone: the client neither repeats it nor follows it with a request for metadata.
type coordinators struct{ byGroup sync.Map }

func (c *coordinators) find(ctx context.Context, client *kgo.Client, group string) (*kgo.Broker, error) {
	if known, ok := c.byGroup.Load(group); ok {
		return known.(*kgo.Broker), nil
	}
	var broker *kgo.Broker
	err := retryWhileBusy(ctx, func() error {
		req := kmsg.NewPtrFindCoordinatorRequest()
		req.CoordinatorKey = group
		resp, err := req.RequestWith(ctx, client)
		if err != nil {
			return err
		}
		broker = client.Broker(int(resp.NodeID))
		return kerr.ErrorForCode(resp.ErrorCode)
	})
	if err != nil {
		return nil, fmt.Errorf("find the coordinator of group %s: %w", group, err)
	}
	c.byGroup.Store(group, broker)
	return broker, nil
}

// forget follows any failure of such a request, since the group may have moved to another broker.
func (c *coordinators) forget(group string) { c.byGroup.Delete(group) }
