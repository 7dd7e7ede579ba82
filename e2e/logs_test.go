package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/embedded"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/testenv"
)

func TestPaymentsFlowWhileTheLogClusterIsAway(t *testing.T) {
	t.Parallel()
	const dropped, shipped = "payonce_logs_dropped_total", "payonce_logs_shipped_total"
	startLogCluster := func(address string) *embedded.Broker {
		broker, err := embedded.StartBroker(embedded.BrokerConfig{Listen: address})
		require.NoError(t, err)
		t.Cleanup(broker.Close)
		return broker
	}
	// No other test can be given this port while it is closed: the system hands out higher ones.
	address := closedLowPort(t)

	p := rig.Start(t, "PAYONCE_LOGS_BROKERS="+address, "PAYONCE_LOGS_BUFFER_RECORDS=20", "PAYONCE_LOG_LEVEL=debug")
	payUntilItRises := func(counter string) {
		t.Helper()
		before := p.Payment.Metric(counter)
		testenv.Eventually(t, counter+" to rise", func() bool {
			p.RequirePaidOnce(p.PlaceMany(4, check.Healthy, check.FlakyTwice)...) // a retry is logged
			return p.Payment.Metric(counter) > before
		})
	}

	t.Log("The log cluster is away from the start.")
	payUntilItRises(dropped)
	require.Zero(t, p.Payment.Metric(shipped))

	t.Log("It comes up, and logs arrive.")
	broker := startLogCluster(address)
	payUntilItRises(shipped)
	testenv.Eventually(t, "the payment service's entry about an order", func() bool {
		p.RequirePaidOnce(p.Place(check.FlakyTwice))
		return slices.ContainsFunc(testenv.ReadAll(t, kafka.Config{Brokers: []string{address}}, "logs"), func(r *kgo.Record) bool {
			var entry map[string]any
			require.NoError(t, json.Unmarshal(r.Value, &entry))
			return entry["program"] == "payonce-payment" && entry["order_id"] != nil
		})
	})

	t.Log("It goes away again, and holds up neither payments nor a shutdown.")
	broker.Close()
	payUntilItRises(dropped)
	p.Payment.Stop()
}

func closedLowPort(t *testing.T) (address string) {
	testenv.Eventually(t, "a free port", func() bool {
		address = fmt.Sprint("127.0.0.1:", 5_000+rand.IntN(3_000))
		listener, err := net.Listen("tcp", address)
		return err == nil && listener.Close() == nil
	})
	return address
}
