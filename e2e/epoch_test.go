package e2e

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// With transaction.version 2, each commit takes one of a producer's 32,767 epochs. The commit that
// takes the last is answered with a new producer id.
func TestARelayAndAConsumerGoOnPastTheirLastProducerEpoch(t *testing.T) {
	if !testenv.RealKafka() {
		t.Skip("how epochs run out is up to Apache Kafka; set PAYONCE_TEST_BROKERS")
	}
	t.Parallel()
	const epochsLeft = 6
	p := rig.Prepare(t, "PAYONCE_RETRY_DELAYS=1h", "PAYONCE_COMMIT_INTERVAL=1ms")
	p.Order, p.Payment = p.Exec("order"), p.Exec("payment")
	p.AwaitReady()
	var orders []*rig.Order
	// Each order takes one transaction of the relay, and one of the consumer for its hop.
	hop := func() {
		orders = append(orders, p.Place(check.Broken))
		p.AwaitRecord(orders[len(orders)-1], rig.Retry0)
	}
	producerIDs := func() map[string]int64 {
		listed, err := p.Admin().ListTransactions(t.Context(), nil, nil)
		require.NoError(t, err)
		ids := map[string]int64{}
		for id, transaction := range listed {
			if id == p.Kafka.Name("order_outbox-relay") || strings.HasPrefix(id, p.Kafka.Name("payment-")) && !strings.Contains(id, "-recovery-") && !strings.Contains(id, "-commands-") {
				ids[id] = transaction.ProducerID
			}
		}
		return ids
	}
	hop()
	before := producerIDs()
	require.Len(t, before, 2)

	var aging errgroup.Group
	for id := range before {
		client := testenv.Client(t, p.Kafka)
		aging.Go(func() error { return useEpochs(t, client, id, math.MaxInt16-epochsLeft) })
	}
	require.NoError(t, aging.Wait())
	hop() // both find themselves fenced, and take their ids back
	require.Equal(t, before, producerIDs(), "the last epoch is still to come")
	restarts := func() []float64 {
		return []float64{p.Order.Metric("payonce_outbox_failures_total"), p.Payment.Metric("payonce_consumer_commits_total", `result="unknown"`)}
	}
	restartsBefore := restarts()

	for range 2 * epochsLeft {
		hop()
	}
	for id, producerID := range producerIDs() {
		require.NotEqual(t, before[id], producerID, id)
	}
	require.Equal(t, restartsBefore, restarts())
	p.AwaitConsumed(rig.Orders)
	require.Len(t, p.Read(rig.Orders), len(orders))
	require.Len(t, p.Read(rig.Retry0), len(orders))
}

// useEpochs takes a transactional id over until it has that epoch, which is far quicker than as many commits.
func useEpochs(t *testing.T, client *kgo.Client, id string, upTo int16) error {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &id, 8000
	for {
		resp, err := req.RequestWith(t.Context(), client)
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil && resp.ErrorCode != kerr.ConcurrentTransactions.Code {
			return err
		}
		if resp.ProducerEpoch >= upTo {
			return nil
		}
	}
}
