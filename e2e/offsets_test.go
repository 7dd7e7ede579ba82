package e2e

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/faults/proxy"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/txkafka"
)

// A consumer's outputs and its position are committed together, once, whoever owns the partition.
// These tests run no retry service, so a broken payment's one output stays on payment-retry-0.

func requireOneHopEach(t *testing.T, p *rig.Pipeline, orders ...*rig.Order) {
	t.Helper()
	p.AwaitConsumed(rig.Orders)
	var want, got []string
	for _, o := range orders {
		want = append(want, o.ID)
	}
	testenv.Eventually(t, "the hops", func() bool { return len(p.Seen(rig.Retry0)) >= len(want) })
	for _, record := range p.Read(rig.Retry0) {
		got = append(got, string(record.Key))
	}
	require.ElementsMatch(t, want, got)
}

func TestMembersThatJoinAndLeaveUnderBacklogSkipNothing(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, rig.QuickTakeover("PAYONCE_PARTITIONS=6", "PAYONCE_MAX_IN_FLIGHT=4")...)
	p.Provider.SetFaults(`{"latency_ms": 50}`)
	var healthy, broken []*rig.Order
	addBacklog := func() {
		for partition := range int32(3) { // the other three stay idle
			h, b := foreignOrders(8, check.Healthy), foreignOrders(8, check.Broken)
			p.Write(partition, append(h, b...)...)
			healthy, broken = append(healthy, h...), append(broken, b...)
		}
	}

	addBacklog()
	first := p.Exec("payment")
	p.AwaitMembers(rig.Orders, 1)
	addBacklog()
	second, third := p.Exec("payment"), p.Exec("payment")
	p.AwaitMembers(rig.Orders, 3)
	addBacklog()
	first.Stop()
	p.AwaitMembers(rig.Orders, 2)
	addBacklog()
	second.Kill()

	p.RequirePaidOnce(healthy...)
	requireOneHopEach(t, p, broken...)
	require.Zero(t, third.Metric("payonce_consumer_offset_resets_total"))

	onIdle := rig.Foreign(check.Healthy)
	p.Write(5, onIdle)
	p.RequirePaidOnce(onIdle)
}

// Package txkafka does this with 100,000 records, and watches its memory.
func TestRecordsThatFinishBehindAHungOneAreCommitted(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, rig.QuickTakeover("PAYONCE_MAX_IN_FLIGHT=64")...)
	p.Payment = p.Exec("payment")
	hung, behind := rig.Foreign(check.Healthy), foreignOrders(3000, "") // invalid, so each has an output
	traps := []*rig.Trap{p.Trap(rig.Create, hung), p.Trap(rig.Create, hung)}
	p.Write(0, hung)
	traps[0].Wait()
	p.Write(0, behind...)

	testenv.Eventually(t, "the records behind to finish", func() bool { return len(p.Seen(rig.DLQ)) >= len(behind) })
	position := p.Committed(rig.Orders)[0]
	require.Zero(t, position.At, "the position stays at the hung record")
	require.Less(t, len(position.Metadata), 100, "the metadata grows with the unfinished records only")

	p.Payment.Kill()
	p.Payment = p.Payment.Again()
	traps[1].Wait().Pass()
	p.AwaitConsumed(rig.Orders)
	p.RequirePaidOnce(hung)
	require.Len(t, p.Read(rig.DLQ), len(behind))
}

func TestAPausedProcessThatWakesAfterItsPartitionsMovedCommitsNothing(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, rig.QuickTakeover()...)
	sleeper := p.Exec("payment")
	o := rig.Foreign(check.Broken)
	trap := p.Trap(rig.Confirm, o)
	p.Write(0, o)
	confirm := trap.Wait()
	p.Pause(sleeper)
	confirm.Pass() // the decline is there to be read the moment it wakes

	p.Exec("payment")
	later := rig.Foreign(check.Broken)
	p.Write(0, later)
	requireOneHopEach(t, p, o, later)

	sleeper.Resume()
	p.AwaitMembers(rig.Orders, 2)
	sleeper.Stop()
	require.EqualValues(t, 2, p.Committed(rig.Orders)[0].At, "the position did not go back")
	requireOneHopEach(t, p, o, later)
}

func TestACommitInDoubtGivesItsOutputsOnce(t *testing.T) {
	t.Parallel()
	commitInDoubt := func(t *testing.T, stage proxy.Stage, fault func(*rig.Pipeline, *rig.Link, *proxy.Caught)) {
		t.Parallel()
		p := rig.Prepare(t, rig.QuickTakeover()...)
		link := p.KafkaLink()
		o, next := rig.Foreign(check.Broken), rig.Foreign(check.Broken)
		commit := link.HoldCommit(stage, o)
		p.Payment = p.Exec("payment", link.Flag)
		p.Write(0, o)
		fault(p, link, commit())
		p.Write(0, next)
		requireOneHopEach(t, p, o, next)
	}

	t.Run("its answer is lost, and the client asks again", func(t *testing.T) {
		commitInDoubt(t, proxy.Answered, func(_ *rig.Pipeline, _ *rig.Link, commit *proxy.Caught) { commit.Drop() })
	})
	t.Run("its answer is lost, and the client gives up", func(t *testing.T) {
		commitInDoubt(t, proxy.Answered, func(p *rig.Pipeline, link *rig.Link, _ *proxy.Caught) {
			up := link.Down()
			p.Payment.AwaitMetric(1, "payonce_consumer_commits_total", `result="unknown"`)
			up()
		})
	})
	t.Run("it arrives after the client has moved on", func(t *testing.T) {
		commitInDoubt(t, proxy.Sent, func(p *rig.Pipeline, _ *rig.Link, commit *proxy.Caught) {
			p.AwaitConsumed(rig.Orders)
			require.NoError(t, commit.DeliverLate(t.Context(), 0))
		})
	})
}

func TestAPositionDeletedByRetentionIsReportedLoudly(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	p.Payment = p.Exec("payment")
	p.FlushResults()
	p.AwaitConsumed(rig.Orders)
	p.Payment.Stop()

	kept := rig.Foreign(check.Healthy)
	records := p.Records(0, rig.Foreign(check.Healthy), rig.Foreign(check.Healthy), kept)
	p.Produce(records...)
	var before kadm.Offsets
	before.AddOffset(p.Kafka.Name(rig.Orders), 0, records[2].Offset, -1)
	deleted, err := p.Admin().DeleteRecords(t.Context(), before)
	require.NoError(t, errors.Join(err, deleted.Error()))

	p.Payment = p.Payment.Again()
	p.RequirePaidOnce(kept)
	require.EqualValues(t, 1, p.Payment.Metric("payonce_consumer_offset_resets_total"))
	p.Payment.Stop()
	require.Regexp(t, `level=ERROR.*RECORDS MAY BE LOST`, p.Payment.Output())
}

func TestAnOperatorsOffsetResetGivesNoSecondChargeOrResult(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	paid, failed := p.PlaceMany(10, check.Healthy, check.FlakyTwice), p.PlaceMany(5, check.Declined)
	p.RequirePaidOnce(paid...)
	p.RequireFailedUncharged(failed...)
	confirms := len(p.Provider.Calls(rig.Confirm))
	p.Retry.Stop()
	p.Payment.Stop()
	p.Order.Stop()

	topics := []string{rig.Orders, rig.Retry0, rig.Retry1, rig.Payments}
	for _, topic := range topics {
		var start kadm.Offsets
		for partition := range int32(rig.Partitions) {
			start.AddOffset(p.Kafka.Name(topic), partition, 0, -1)
		}
		testenv.Eventually(t, "the group of "+topic+" to be empty, and take the reset", func() bool {
			return p.Admin().CommitAllOffsets(t.Context(), p.Group(topic), start) == nil
		})
	}
	p.Order, p.Payment, p.Retry = p.Order.Again(), p.Payment.Again(), p.Retry.Again()
	p.AwaitConsumed(topics...)

	require.Len(t, p.Provider.Calls(rig.Confirm), confirms)
	p.FlushResults()
	p.RequirePaidOnce(paid...)
	p.RequireFailedUncharged(failed...)
}

// No handler in the binary can be made to do this, so the test brings its own.
func TestOutputsStagedByAHandlerThatThenFailsAreNeverVisible(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	pubSub, err := txkafka.New(txkafka.Config{Client: p.Kafka.ClientOptions(), Group: p.Group(rig.Orders), Logger: testenv.Logger(t)})
	require.NoError(t, err)
	var tries atomic.Int32
	handler := func(in *message.Message) ([]*message.Message, error) {
		try := tries.Add(1)
		output := message.NewMessageWithContext(in.Context(), "", fmt.Append(nil, "try ", try))
		assert.NoError(t, pubSub.Publish(p.Kafka.Name(rig.Retry0), output))
		if try < 3 {
			return nil, errors.New("failed after staging")
		}
		return nil, nil
	}
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- pubSub.Run(ctx, p.Kafka.Name(rig.Orders), handler) }()
	defer func() {
		stop()
		assert.NoError(t, <-ended)
	}()

	p.Write(0, rig.Foreign(check.Healthy))
	p.AwaitConsumed(rig.Orders)
	testenv.Eventually(t, "an output", func() bool { return len(p.Seen(rig.Retry0)) > 0 })
	outputs := p.Read(rig.Retry0)
	require.Len(t, outputs, 1)
	require.Equal(t, "try 3", string(outputs[0].Value))
}
