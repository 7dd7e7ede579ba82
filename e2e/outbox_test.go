package e2e

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/faults/proxy"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// Every accepted order is on the orders topic once, whatever happens between the database and Kafka.

// requireEventsOnce places one more order, behind which any repeat would have to be sent, and reads the topic.
func requireEventsOnce(t *testing.T, p *rig.Pipeline, orders ...*rig.Order) {
	t.Helper()
	last := p.Place(check.Healthy)
	p.AwaitRecord(last, rig.Orders)
	want, got := []string{last.ID}, []string{}
	for _, o := range orders {
		want = append(want, o.ID)
	}
	for _, record := range p.Read(rig.Orders) {
		got = append(got, string(record.Key))
	}
	require.ElementsMatch(t, want, got)
}

func TestAnOutboxRowThatCommitsAfterALaterOneIsSentToo(t *testing.T) {
	t.Parallel()
	if !testenv.RealDatabase() {
		t.Skip("needs PostgreSQL: SQLite has one writer, so its rows commit in order")
	}
	p := rig.Prepare(t)
	p.Order = p.Exec("order")

	// The test plays an instance of the order service whose commit is slow.
	conn, err := pgx.Connect(t.Context(), p.Database)
	require.NoError(t, err)
	defer conn.Close(context.Background())
	tx, err := conn.Begin(t.Context())
	require.NoError(t, err)
	p.Order.AwaitReady()
	earlier := rig.Foreign(check.Healthy)
	record := p.Records(0, earlier)[0]
	_, err = tx.Exec(t.Context(), "INSERT INTO order_outbox (topic, key, value, created_at) VALUES ($1, $2, $3, now())",
		record.Topic, record.Key, record.Value)
	require.NoError(t, err)

	later := p.Place(check.Healthy)
	p.AwaitRecord(later, rig.Orders)
	require.NoError(t, tx.Commit(t.Context()))
	requireEventsOnce(t, p, earlier, later)
}

// killAfterCommit kills the order service between Kafka's commit of a batch and the relay's delete.
func killAfterCommit(t *testing.T) (*rig.Pipeline, []*rig.Order) {
	p := rig.Prepare(t)
	link := p.KafkaLink()
	first := rig.NewOrder(check.Healthy)
	commit := link.HoldCommit(proxy.Answered, first)
	p.Order = p.Exec("order", link.Flag)
	orders := append([]*rig.Order{p.Submit(first)}, p.PlaceMany(9, check.Healthy)...)

	commit()
	p.Order.Kill()
	p.AwaitRecord(first, rig.Orders)
	return p, orders
}

func TestARelayThatDiesBetweenKafkasCommitAndItsCleanUpRepeatsNothing(t *testing.T) {
	t.Parallel()
	p, orders := killAfterCommit(t)
	p.Order = p.Order.Again()
	requireEventsOnce(t, p, orders...)
}

func TestARelayThatDiesBeforeItsCleanUpAndLosesItsTokenRepeatsNothing(t *testing.T) {
	t.Parallel()
	p, orders := killAfterCommit(t)
	client, group := testenv.Client(t, p.Kafka), p.Kafka.Name("order_outbox-relay")
	require.NotEmpty(t, testenv.Committed(t, client, group, p.Kafka.Name(rig.Orders))[0].Metadata, "the token")
	deleted, err := kadm.NewClient(client).DeleteGroup(t.Context(), group)
	require.NoError(t, errors.Join(err, deleted.Err))
	p.Order = p.Order.Again()
	requireEventsOnce(t, p, orders...)
}

func TestOfTwoRelaysOneWorksAndTheOtherTakesOver(t *testing.T) {
	t.Parallel()
	const sent = "payonce_outbox_sent_total"
	p := rig.Prepare(t)
	active := p.Exec("order")
	p.Order = active
	orders := p.PlaceMany(1, check.Healthy)
	p.AwaitRecord(orders[0], rig.Orders)

	standby := p.Exec("order")
	p.Order = standby
	orders = append(orders, p.PlaceMany(10, check.Healthy)...)
	active.AwaitMetric(len(orders), sent)
	require.Zero(t, standby.Metric(sent))

	active.Kill()
	requireEventsOnce(t, p, append(orders, p.PlaceMany(10, check.Healthy)...)...)
}

func TestWhileKafkaIsDownOrdersAreAcceptedAndAfterwardsTheyAreSent(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, rig.QuickTakeover()...)
	link := p.KafkaLink()
	p.Order, p.Payment = p.Exec("order", link.Flag), p.Exec("payment", link.Flag)
	p.AwaitReady()

	up := link.Down()
	orders := p.PlaceMany(10, check.Healthy)
	p.Order.AwaitMetric(1, "payonce_outbox_failures_total")
	orders = append(orders, p.PlaceMany(10, check.Healthy)...)
	require.Empty(t, p.Read(rig.Orders))

	up()
	p.RequirePaidOnce(orders...)
	requireEventsOnce(t, p, orders...)
}
