package payment

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

func invoice(id, card, reference string) schemas.OrderCreated {
	e := event(id, card)
	e.Reference = reference
	return e
}

func TestAReferenceIsChargedOnceUnlessItsOrderFails(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, withFullProvider), t.Context()
	try := func(id, card string) string { return r.try(ctx, r.record(t, invoice(id, card, " INV-1"))) }

	require.Equal(t, "settled", try("declined", cardDeclined))
	result := r.results(t, "declined")[0]
	require.Equal(t, []string{"INV-1", "insufficient_funds", "try_again_later"}, []string{result.Reference, result.FailureCode, result.AdviceCode})

	require.Equal(t, "waiting", try("waiting", cardSlow))
	require.Equal(t, "settled", try("too early", cardGood))
	r.requireResult(t, "too early", codeDuplicateReference)
	require.Equal(t, 1, r.fake.count("too early", provider.IntentCanceled), "the provider's record that it must never be charged")

	r.fake.land()
	r.sweepFor(t, shortestPause)
	r.requireResult(t, "waiting", "")
	require.Equal(t, "settled", try("too late", cardGood))
	r.requireResult(t, "too late", codeDuplicateReference)
}

func TestOfOrdersThatRaceForAReferenceOneIsCharged(t *testing.T) {
	t.Parallel()
	first := newRig(t, withFullProvider)
	instances := []*rig{first, start(t, first.deps)}
	const references, rivals = 5, 6
	var racers sync.WaitGroup
	for n := range references {
		// Half of the references are held by an order that has failed.
		if n%2 == 0 {
			require.Equal(t, "settled", first.try(t.Context(), first.record(t, invoice(fmt.Sprint("failed", n), cardDeclined, fmt.Sprint(n)))))
		}
	}
	for i := range references * rivals {
		r := instances[i%2]
		record := r.record(t, invoice(fmt.Sprint(i), cardGood, fmt.Sprint(i%references)))
		racers.Go(func() { r.try(t.Context(), record) })
	}
	racers.Wait()
	charges := map[int]int{}
	for i := range references * rivals {
		require.Len(t, first.results(t, fmt.Sprint(i)), 1)
		charges[i%references] += first.fake.charges(fmt.Sprint(i))
	}
	require.Equal(t, map[int]int{0: 1, 1: 1, 2: 1, 3: 1, 4: 1}, charges)
}

func TestAnyInterleavingOfRivalsChargesAReferenceAtMostOnce(t *testing.T) {
	t.Parallel()
	r, runs := newRig(t, withFullProvider), 0
	rapid.Check(t, func(t *rapid.T) {
		runs++
		var rivals []*kgo.Record
		for i := range 2 {
			rivals = append(rivals, r.record(t, invoice(fmt.Sprint(runs, "-", i), drawCard(t), fmt.Sprint(runs))))
		}
		r.interleave(t, rivals)
		charges := 0
		for _, record := range rivals {
			r.try(context.Background(), record)
			charges += r.fake.charges(string(record.Key)) + r.fake.count(string(record.Key), provider.IntentProcessing)
		}
		require.LessOrEqual(t, charges, 1)
		clear(r.fake.intents)
	})
}

func TestAPaymentThatTurnsOutToBePaidTakesItsReferenceFromAPendingRival(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, withFullProvider), t.Context()
	rival := r.record(t, invoice("rival", cardBroken, "INV-1"))
	require.Equal(t, "retry "+causeDeclined, r.try(ctx, rival))
	byHand := r.fake.add(provider.Intent{State: provider.IntentSucceeded, OrderID: "by hand", Amount: 1999, Currency: "USD"})
	outcome, err := r.Resolve(ctx, r.record(t, invoice("by hand", cardGood, "INV-1")), deadletter.Resolution{Outcome: deadletter.Succeeded, Ref: byHand.ID})
	require.NoError(t, err)
	require.Equal(t, deadletter.Succeeded, outcome)

	rival.Topic = r.deps.Chain.Retries[0].Topic
	require.Equal(t, "settled", r.try(ctx, rival))
	r.requireResult(t, "rival", codeDuplicateReference)
}

func TestASalvagedOrderFitsTheSmallestTopicAndKeepsItsMetadataInTheLedger(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, withFullProvider), t.Context()
	large := event("o1", cardBroken)
	large.Metadata = map[string]string{}
	for i := range 20 {
		large.Metadata[fmt.Sprint(i)] = strings.Repeat("x", 500)
	}
	record := r.record(t, large)
	require.Equal(t, "retry "+causeDeclined, r.try(ctx, record))
	_, value, err := r.Salvage(ctx, record, causeDeclined)
	require.NoError(t, err)
	require.Less(t, len(value), kafka.MinBatchBytes/2)
	p, _, err := r.ledger.find(ctx, "o1")
	require.NoError(t, err)
	require.Equal(t, large.Metadata, p.asStored(provider.Order{}).Metadata)
}

func TestARecoveryGivesAReferenceToTheOrderThatMovedMoney(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, withFullProvider), t.Context()
	for name, lost := range map[string]recovery.Repair{
		"paid":       {Outcome: recovery.Outcome{Status: schemas.StatusPaid, IntentID: "pi_paid", At: time.Now()}},
		"processing": {Outcome: recovery.Outcome{IntentID: "pi_processing"}, Processing: true},
	} {
		rival := r.record(t, invoice("rival of "+name, cardBroken, name))
		require.Equal(t, "retry "+causeDeclined, r.try(ctx, rival))
		lost.OrderCreated = invoice(name, cardGood, name)
		require.NoError(t, r.Recovery().Restore(ctx, []recovery.Repair{lost}))

		rival.Topic = r.deps.Chain.Retries[0].Topic
		require.Equal(t, "settled", r.try(ctx, rival))
		r.requireResult(t, "rival of "+name, codeDuplicateReference)
	}
}

func TestTheProviderGetsTheOptionalFieldsWhicheverCopyComesFirst(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, withFullProvider), t.Context()
	for _, wholeFirst := range []bool{true, false} {
		bare := event(fmt.Sprint("o-", wholeFirst), cardGood) // as a process of an older release sees it
		whole := bare
		whole.Reference, whole.ProviderCustomer, whole.Metadata = bare.OrderID, "cus_1", map[string]string{"plan": "gold"}
		first, second := bare, whole
		if wholeFirst {
			first, second = whole, bare
		}
		order, err := checkOrder(first, nil)
		require.NoError(t, err)
		_, err = r.ledger.open(ctx, order, time.Now())
		require.NoError(t, err)

		require.Equal(t, "settled", r.try(ctx, r.record(t, second)))
		result := r.results(t, bare.OrderID)[0]
		intent := r.fake.intents[result.ProviderRef]
		require.Equal(t, []any{whole.Reference, "cus_1", whole.Metadata}, []any{intent.Reference, intent.ProviderCustomer, intent.Metadata})
		require.Equal(t, whole.Reference, result.Reference)

		whole.ProviderCustomer = "cus_2"
		require.Equal(t, "dead_letter conflict", r.try(ctx, r.record(t, whole)))
	}

	forged := event("forged", cardGood)
	forged.Metadata = map[string]string{"order_id": "another"}
	require.Equal(t, "dead_letter invalid_order", r.try(ctx, r.record(t, forged)))
}
