package audit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/kafka"
	"example.com/payonce/schemas"
	"example.com/payonce/services/audit"
)

// letter is an order whose own intent is still open, and whose retries have run out.
func (w *world) letter() apiOrder {
	o := w.place()
	w.intents.create(o.ID, o.Currency, 0)
	w.hop(dlq, o, 2, 0)
	return o
}

// stranger adds an intent for the order, in a state and with a deployment's name or none.
func (w *world) stranger(o apiOrder, status, deployment string, methodTypes ...string) string {
	return w.intents.add(&intent{
		Status: status, Received: o.Amount, Currency: "usd", Created: time.Now().Unix(), MethodTypes: methodTypes,
		Metadata: metadata(o.ID, deployment),
	}).ID
}

func (w *world) paidBy(o apiOrder, intentID string) {
	value, err := w.results.Encode(schemas.PaymentCompleted{
		OrderID: o.ID, Status: schemas.StatusPaid, Amount: o.Amount, Currency: o.Currency, ProviderRef: intentID, CompletedAt: time.Now(),
	})
	require.NoError(w.t, err)
	record := w.resultRecord(o, schemas.StatusPaid)
	record.Value = value
	w.produce(record)
	w.accept(o, "paid")
}

func TestAChargeMadeByHandIsAFindingUntilAPersonResolvesIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.cfg.Grace = time.Hour // somebody may be about to replay the letter
	plain, lookalike, debit := w.letter(), w.letter(), w.letter()
	charges := map[apiOrder]string{
		plain: w.stranger(plain, "succeeded", ""), lookalike: w.stranger(lookalike, "succeeded", "", "card"),
	}
	w.stranger(debit, "processing", "")
	w.stranger(w.letter(), "requires_payment_method", "")

	r, err := audit.Check(t.Context(), w.cfg, w.deps)
	require.NoError(t, err)
	const finding = "charged_elsewhere charged "
	require.Equal(t, []string{finding + plain.ID, finding + lookalike.ID, finding + debit.ID}, names(r))
	assert.Contains(t, r.ChargedElsewhere[0].Detail, charges[plain])

	w.cfg.Grace = grace
	w.start()
	w.hop(retry0, plain, 2, 1)
	w.hop(dlq, plain, 3, 1)
	w.expect(finding+plain.ID, finding+lookalike.ID, finding+debit.ID)
	for o, intentID := range charges {
		w.paidBy(o, intentID)
	}
	w.expect(finding + debit.ID)
}

func TestAChargeMadeByHandIsNotTakenForOurs(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	o := w.place()
	w.stranger(o, "succeeded", "")
	w.paidBy(o, "pi_ours")
	w.start()
	w.expect("charged_elsewhere charged "+o.ID, "paid_without_charge payments "+o.ID)
}

func TestOtherDeploymentsAndOurOlderIntentsAreNoFindings(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.stranger(w.newOrder(), "succeeded", "west")
	w.stranger(w.pay(w.newOrder()), "succeeded", "west")
	w.stranger(w.letter(), "succeeded", "west")
	w.stranger(w.pay(w.newOrder()), "canceled", deployment)

	declined := w.place()
	w.stranger(declined, "canceled", deployment)
	w.settle(declined, schemas.StatusFailed)
	w.accept(declined, "failed")

	// The first release named no deployment. This letter's confirm lost its reply.
	inDoubt := w.place()
	w.stranger(inDoubt, "succeeded", "", "card")
	w.hop(dlq, inDoubt, 2, 0)
	w.consume(kafka.OrdersTopic)

	w.start()
	assert.EqualValues(t, 3, stageOf(w.expect(), "charged").Count)
}
