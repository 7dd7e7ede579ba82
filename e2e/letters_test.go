package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

// An order whose retries ran out has one open letter, and only a replay of that letter charges it.

var chainTopics = []string{rig.Orders, rig.Retry0, rig.Retry1, rig.DLQ}

// withLetters starts a pipeline in which 15 orders have become dead letters that are too old to replay.
func withLetters(t *testing.T) (*rig.Pipeline, []*rig.Order) {
	p := rig.Start(t, "PAYONCE_MAX_REPLAY_AGE=1ms")
	orders := p.PlaceMany(15, check.Broken)
	for _, o := range orders {
		p.AwaitLetter(o)
	}
	return p, orders
}

// readAgain stops the consumers, has forget take each topic's group back, and waits until all is read again.
func readAgain(t *testing.T, p *rig.Pipeline, forget func(topic string) error, topics ...string) {
	p.AwaitConsumed(chainTopics...)
	p.Payment.Stop()
	p.Retry.Stop()
	for _, topic := range topics {
		testenv.Eventually(t, "the group of "+topic+" to be empty, and lose its position", func() bool { return forget(topic) == nil })
	}
	p.Payment, p.Retry = p.Payment.Again(), p.Retry.Again()
	p.AwaitReady()
	p.AwaitConsumed(chainTopics...)
}

func rewindToStart(t *testing.T, p *rig.Pipeline, topic string) error {
	var start kadm.Offsets
	for partition := range int32(rig.Partitions) {
		start.AddOffset(p.Kafka.Name(topic), partition, 0, -1)
	}
	return p.Admin().CommitAllOffsets(t.Context(), p.Group(topic), start)
}

func letterTotals(t *testing.T, p *rig.Pipeline) any {
	return rig.Get[map[string]any](t, p.Retry.URL()+"/v1/dead-letters/summary")["totals"]
}

// chargeByHand charges an order as somebody would in the provider's dashboard, and returns the intent's id.
func chargeByHand(t *testing.T, p *rig.Pipeline, o *rig.Order) string {
	answer := rig.Call(t, http.MethodPost, p.Provider.URL+"/v1/payment_intents",
		fmt.Sprintf("amount=%d&currency=usd&payment_method=pm_card_visa&confirm=true&metadata[order_id]=%s", o.Amount, o.ID),
		"Authorization: Bearer sk_test_e2e", "Content-Type: application/x-www-form-urlencoded")
	require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	return rig.Decode[struct{ ID string }](t, answer).ID
}

func TestARewindChargesNoOrderWhoseRetriesRanOut(t *testing.T) {
	t.Parallel()
	p, orders := withLetters(t)
	letters, confirms := p.Letters("state=all"), len(p.Provider.Calls(rig.Confirm))
	p.Provider.SetFaults(`{"healed": true}`)

	readAgain(t, p, func(topic string) error { return rewindToStart(t, p, topic) }, rig.Orders, rig.Retry0, rig.Retry1)

	require.Empty(t, p.Charges())
	require.Len(t, p.Provider.Calls(rig.Confirm), confirms)
	require.Greater(t, len(p.Read(rig.DLQ)), len(orders), "the records were read again")
	require.Equal(t, letters, p.Letters("state=all"))

	replay := p.Exec("dlq", "--url", p.Retry.URL(), "replay", "--all", "--allow-old")
	require.Zero(t, replay.Wait(), replay.Output())
	p.RequirePaidOnce(orders...)
	require.Empty(t, p.Letters(""))
}

func TestSetupHoldsTheOrdersOfLettersFromBeforeTheUpgrade(t *testing.T) {
	t.Parallel()
	p := rig.Start(t)
	p.AwaitLetter(p.Place(check.Broken))
	p.AwaitConsumed(rig.Orders)
	p.Payment.Stop()
	p.Retry.Stop()
	db, err := database.Open(t.Context(), database.Config{URL: p.Database, Connections: 1})
	require.NoError(t, err)
	defer db.Close()
	// This is how the migrations leave the rows of the first release.
	require.NoError(t, db.Exec("UPDATE dead_letters SET join_key = ''").Error)
	require.NoError(t, db.Exec("UPDATE payments SET hold = ''").Error)

	setup := p.Exec("setup")
	require.Zero(t, setup.Wait(), setup.Output())
	p.Provider.SetFaults(`{"healed": true}`)
	testenv.Eventually(t, "the rewind", func() bool { return rewindToStart(t, p, rig.Orders) == nil })
	p.Payment = p.Payment.Again() // alone, so the retry service cannot do setup's work
	p.AwaitConsumed(rig.Orders)
	require.Empty(t, p.Charges())
}

func TestDeletedGroupsLeaveOneLetterForEachOrderAndEachRefusedRecord(t *testing.T) {
	t.Parallel()
	p, orders := withLetters(t)
	junk := &kgo.Record{Topic: p.Kafka.Name(rig.Orders), Key: []byte(orders[0].ID), Value: []byte("?")}
	p.Produce(junk)
	requireDeadLetterOf(t, p, junk)
	p.Discard(p.AwaitLetter(orders[1]))
	letters, totals := p.Letters("state=all"), letterTotals(t, p)

	readAgain(t, p, func(topic string) error {
		_, err := p.Admin().DeleteGroup(t.Context(), p.Group(topic))
		return err
	}, chainTopics...)

	require.Equal(t, letters, p.Letters("state=all"))
	require.Equal(t, totals, letterTotals(t, p))
	require.Empty(t, p.Charges())
}

func TestTheReconcilerFindsAChargeMadeByHandAndAPersonResolvesIt(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, "PAYONCE_RECONCILE_INTERVAL=100ms")
	paid, unrelated := p.Place(check.Broken), p.Place(check.Broken)
	paidLetter, unrelatedLetter := p.AwaitLetter(paid), p.AwaitLetter(unrelated)
	intent := chargeByHand(t, p, paid)
	chargeByHand(t, p, unrelated)
	testenv.Eventually(t, "both letters to need a person", func() bool { return len(p.Letters("cause=charged_elsewhere&in_doubt=true")) == 2 })
	dlq := func(status int, args ...string) {
		t.Helper()
		command := p.Exec(append([]string{"dlq", "--url", p.Retry.URL()}, args...)...)
		require.Equal(t, status, command.Wait(), command.Output())
	}

	dlq(3, "discard", paidLetter.ID)
	dlq(2, "resolve", paidLetter.ID, "--outcome", "paid", "--provider-ref", "pi_no_such_charge")
	require.Equal(t, "pending", p.Status(paid))
	dlq(0, "resolve", paidLetter.ID, "--outcome", "paid", "--provider-ref", intent)
	p.RequirePaidOnce(paid)

	dlq(0, "resolve", unrelatedLetter.ID, "--outcome", "unrelated")
	p.Provider.SetFaults(`{"healed": true}`)
	dlq(0, "replay", unrelatedLetter.ID)
	testenv.Eventually(t, "the order to be paid", func() bool { return p.Status(unrelated) == "paid" })
	require.Len(t, p.Charges()[unrelated.ID], 2, "somebody else's charge, and ours")
	require.Empty(t, p.Letters(""))
}
