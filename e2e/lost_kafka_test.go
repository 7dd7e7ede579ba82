package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/faults/proxy"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/services/audit"
)

// Topics that are lost stop the pipeline, and `payonce recover` writes again what they held.

func TestOrdersInAWipedRetryTopicAreFinished(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	p.Order, p.Payment = p.Exec("order"), p.Exec("payment")
	paid, waiting := p.Place(check.Healthy), p.PlaceMany(20, check.FlakyOnce)
	p.RequirePaidOnce(paid)
	testenv.Eventually(t, "the hops", func() bool { return len(p.Seen(rig.Retry0)) == len(waiting) })

	p.DeleteTopics()
	p.Order.AwaitAlarm("kafka_lost")
	p.Payment.AwaitAlarm("kafka_lost")
	changes := p.Recover()
	require.ElementsMatch(t, rig.IDs(waiting...), changes["order_resent"])
	require.Equal(t, rig.IDs(paid), changes["result_sent"])

	p.Retry = p.Exec("retry")
	p.RequirePaidOnce(append(waiting, paid, p.Place(check.Healthy))...)
}

func TestResultsThatWereWipedUnreadArrive(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	orders, release := placeHeld(p, 20, rig.Confirm)
	p.Order.Stop()
	release()
	p.AwaitResults(orders...)
	p.Payment.Stop()
	p.Retry.Stop()

	// Compose runs setup at each start, so the services find topics that look sound.
	p.DeleteTopics()
	require.Zero(t, p.Exec("setup").Wait())
	p.Order, p.Payment, p.Retry = p.Order.Again(), p.Payment.Again(), p.Retry.Again()
	p.Order.AwaitAlarm("kafka_lost")
	require.Equal(t, "pending", p.Status(orders[0]))

	require.Equal(t, rig.Changes{"result_sent": rig.IDs(orders...), "status_set": rig.IDs(orders...)}, p.Recover())
	p.RequirePaidOnce(orders...)
}

func TestAfterAWipeRecoverStillRefusesToMissADatabase(t *testing.T) {
	t.Parallel()
	p, own := rig.Prepare(t), testenv.DatabaseURL(t)
	require.Zero(t, p.Exec("setup", "--database="+own).Wait())
	p.Order, p.Payment = p.Exec("order", "--database="+own), p.Exec("payment")
	paid := p.Place(check.Healthy)
	p.RequirePaidOnce(paid)
	p.DeleteTopics()
	for _, args := range [][]string{{"recover"}, {"recover", "--database=" + own}} {
		refused := p.Exec(args...)
		require.Equal(t, 1, refused.Wait())
		require.Contains(t, refused.Output(), "--order-database")
	}
	require.Equal(t, rig.Changes{"result_sent": rig.IDs(paid)}, p.Recover("--order-database="+own))
}

func TestOrdersMadeAgainUnderRunningServicesIsNoticed(t *testing.T) {
	t.Parallel()
	p := startAudited(t)
	auditor := p.Exec("audit", "--serve")
	paid := p.Place(check.Healthy)
	p.RequirePaidOnce(paid)
	p.Payment.Stop()
	unread := p.PlaceMany(30, check.Healthy)
	p.AwaitRecord(unread[29], rig.Orders)
	awaitAudit(t, auditor)

	p.DeleteTopics(rig.Orders)
	testenv.Topics(t, p.Kafka, rig.Partitions, rig.Orders)
	p.Order.AwaitAlarm("kafka_lost")
	p.Retry.AwaitAlarm("kafka_lost")
	p.Payment = p.Payment.Again()
	require.Equal(t, rig.Changes{"order_resent": rig.IDs(unread...)}, p.Recover())
	p.RequirePaidOnce(append(unread, paid, p.Place(check.Healthy))...)
	require.Zero(t, awaitAudit(t, auditor).Unjudged)
}

func TestEveryLostOrderOfTheGatewaysThatAWitnessSawIsNamed(t *testing.T) {
	t.Parallel()
	p := startAudited(t)
	auditor, gateway := p.Exec("audit", "--serve"), p.Exec("gateway").AwaitReady()
	write := func(orders ...*rig.Order) {
		var idsAndAmounts []any
		for _, o := range orders {
			idsAndAmounts = append(idsAndAmounts, o.ID, o.Amount)
		}
		answer := rig.Call(t, http.MethodPost, gateway.URL()+"/topics/orders", gatewayOrders(idsAndAmounts...), gatewayJSON)
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	}
	// The ledger has seen the first two, and only the audit the others.
	paid, begun, unread := rig.Foreign(check.Healthy), rig.Foreign(check.Healthy), foreignOrders(1100, check.Healthy)
	write(paid)
	p.RequirePaidOnce(paid)
	p.AwaitConsumed(rig.Orders) // a group that dies before its first commit is gone, and the audit then calls its backlog lost
	confirm := p.Trap(rig.Confirm, begun)
	write(begun)
	confirm.Wait()
	p.Payment.Kill()
	for part := range slices.Chunk(unread, 100) {
		write(part...)
	}
	require.EqualValues(t, len(unread)+1, awaitAudit(t, auditor).Waiting[rig.Orders])

	p.DeleteTopics()
	require.Zero(t, p.Exec("setup").Wait())
	p.Payment = p.Payment.Again()
	require.Equal(t, rig.Changes{"order_resent": rig.IDs(begun), "result_sent": rig.IDs(paid)}, p.Recover())
	p.RequirePaidOnce(paid, begun)

	testenv.Eventually(t, "the audit to name the others", func() bool {
		report := rig.Get[audit.Report](t, auditor.URL()+"/v1/audit")
		return report.Unjudged == int64(len(unread)) && report.Suspected == 0 && len(report.Findings()) == 0
	})
	export := rig.Exec(t, nil, "audit", "--all", "--url", auditor.URL())
	require.Equal(t, 1, export.Wait())
	var named []string
	for line := range strings.Lines(export.Output()) {
		if strings.HasPrefix(line, "{") {
			named = append(named, rig.Decode[audit.Finding](t, rig.Answer{Body: line}).OrderID)
		}
	}
	slices.SortFunc(unread, func(a, b *rig.Order) int { return int(b.Amount - a.Amount) })
	require.Equal(t, rig.IDs(unread...), named, "the largest first")
}

func TestARelayThatKafkaForgetsOrThatDiesBeforeItsCommitRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, rig.QuickTakeover()...)
	orders := p.PlaceMany(2, check.Healthy)
	p.RequirePaidOnce(orders...)

	// Deleting a group is what the expiry of its offsets does.
	p.Restart(func() {
		for _, relay := range []string{"order_outbox-relay", "payment_outbox-relay"} {
			_, err := p.Admin().DeleteGroup(t.Context(), p.Kafka.Name(relay))
			require.NoError(t, err)
		}
	})
	orders = append(orders, p.Place(check.Healthy))
	p.RequirePaidOnce(orders...)

	kafka := p.KafkaLink()
	for _, stage := range []proxy.Stage{proxy.Sent, proxy.Answered} {
		p.Order.Stop()
		p.Order = p.Exec("order", kafka.Flag).AwaitReady()
		o := rig.NewOrder(check.Healthy)
		commit := kafka.HoldCommit(stage, o)
		orders = append(orders, p.Submit(o))
		held := commit()
		p.Order.Kill()
		held.Drop()
		p.Order = p.Exec("order").AwaitReady()
		p.RequirePaidOnce(orders...)
	}
	require.Empty(t, p.RunRecover(0, "--dry-run"))
	require.Empty(t, p.Judge(orders...).Violations)
}

// A broker that has just started can show an older count for a moment.
func TestACountThatIsBehindRaisesTheAlarmOnlyIfItStaysSo(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	p.Order, p.Payment = p.Exec("order"), p.Exec("payment")
	for range 3 {
		p.RequirePaidOnce(p.Place(check.Healthy))
	}
	p.Order.Stop()
	group := p.Kafka.Name("order_outbox-relay")
	positions, err := p.Admin().FetchOffsets(t.Context(), group)
	require.NoError(t, err)
	var behind kadm.Offsets
	positions.Each(func(position kadm.OffsetResponse) {
		position.At = 1
		behind.Add(position.Offset)
	})

	require.NoError(t, p.Admin().CommitAllOffsets(t.Context(), group, behind))
	p.Order = p.Order.Again()
	testenv.Eventually(t, "the service to see it", func() bool { return strings.Contains(p.Order.Output(), "Kafka has batch 1 ") })
	require.NoError(t, p.Admin().CommitAllOffsets(t.Context(), group, positions.Offsets()))
	p.Order.AwaitReady()

	p.Order.Stop()
	require.NoError(t, p.Admin().CommitAllOffsets(t.Context(), group, behind))
	p.Order = p.Order.Again()
	p.Order.AwaitAlarm("kafka_lost")
	require.Empty(t, p.Recover())
	p.RequirePaidOnce(p.Place(check.Healthy))
}
