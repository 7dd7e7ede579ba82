package recovery

import (
	"flag"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line can override it
	m.Run()
}

var (
	placed    = time.UnixMilli(0x01a2ab40e0d3).UTC()
	testOrder = Order{KeyHash: HashKey("key"), OrderCreated: schemas.OrderCreated{
		OrderID: "01a2ab40-e0d3-7220-976a-fe25ba1f5c3c", CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: "pm_1", CreatedAt: placed,
	}}
	lostPeriod = period{stopped: true, ledger: placed.Add(-time.Minute), orders: placed.Add(-time.Minute)}
)

func intentOf(o Order, id string, state provider.IntentState) provider.Intent {
	return provider.Intent{
		ID: id, State: state, OrderID: o.OrderID, CustomerID: o.CustomerID, KeyHash: o.KeyHash,
		Amount: o.Amount, Currency: o.Currency, PaymentMethod: o.PaymentMethod, CreatedAt: o.CreatedAt,
	}
}

// The steps of an order's life. A store that goes back in time shows it as it was at an earlier one.
const (
	unknown = iota
	accepted
	published
	opened
	created
	intentStored
	decided
	settled
	announced
	shown
)

// evidenceAt is what the witnesses say when each has got to its own step.
func evidenceAt(end Outcome, orders, ledger, topics, atProvider int) *evidence {
	e := &evidence{id: testOrder.OrderID}
	if orders >= accepted {
		e.order = &Row{Order: testOrder}
	}
	if orders == accepted {
		e.marks |= eventQueued
	}
	if orders == shown {
		e.order.Outcome = Outcome{Status: end.Status, FailureCode: end.FailureCode, At: end.At}
	}
	if ledger >= opened {
		e.payment = &Row{Order: testOrder}
	}
	if ledger >= intentStored {
		e.payment.IntentID = end.IntentID
	}
	if ledger >= settled {
		e.payment.Outcome, e.marks = end, e.marks|wasSettled
	}
	if ledger == settled {
		e.marks |= resultQueued
	}
	if topics >= published {
		e.add(fact{marks: onOrders, Event: &testOrder})
	}
	if topics >= announced {
		e.add(fact{marks: onPayments, Result: &Row{Order: testOrder, Outcome: end}})
	}
	if atProvider >= created {
		state := provider.IntentOpen
		if atProvider >= decided {
			state = map[schemas.PaymentStatus]provider.IntentState{schemas.StatusPaid: provider.IntentSucceeded, schemas.StatusFailed: provider.IntentCanceled}[end.Status]
		}
		e.add(fact{Intent: new(intentOf(testOrder, end.IntentID, state))})
	}
	return e
}

// carryOut changes the evidence as the databases would.
func (e *evidence) carryOut(p plan) {
	if p.order != nil {
		e.order = p.order
	}
	if repair := p.payment; repair != nil {
		e.payment = &Row{Order: repair.Order, Outcome: repair.Outcome}
		for mark, set := range map[marks]bool{wasSettled: repair.ended(), resultQueued: repair.Publish, waiting: repair.Resend} {
			if set {
				e.marks |= mark
			}
		}
	}
}

func TestEveryCombinationOfLossesEndsRightAndIsMendedOnce(t *testing.T) {
	for _, end := range []Outcome{
		{Status: schemas.StatusPaid, IntentID: "pi_1", At: placed},
		{Status: schemas.StatusFailed, IntentID: "pi_1", FailureCode: "card_declined", At: placed},
	} {
		for now := accepted; now <= shown; now++ {
			for n := range (now + 1) * (now + 1) * (now + 1) {
				orders, ledger, topics := n%(now+1), n/(now+1)%(now+1), n/(now+1)/(now+1)
				where := []any{"%s at step %d, with the orders at %d, the ledger at %d and Kafka at %d", end, now, orders, ledger, topics}
				e := evidenceAt(end, orders, ledger, topics, now)
				_, seen := e.content()
				first := e.plan(lostPeriod)
				e.carryOut(first)
				require.Empty(t, e.plan(lostPeriod).changes, where...)

				switch {
				case !seen:
					require.Zero(t, first, where...)
				case now >= decided:
					require.Equal(t, []schemas.PaymentStatus{end.Status, end.Status}, []schemas.PaymentStatus{e.order.Status, e.payment.Status}, where...)
					require.True(t, e.marks.has(onPayments|resultQueued), where...)
					require.False(t, first.payment != nil && first.payment.Publish && (topics >= announced || ledger == settled), where...)
				default:
					require.Equal(t, testOrder, e.order.Order, where...)
					require.True(t, e.awaited() && !e.order.ended(), where...)
					require.Equal(t, now >= created, e.stored().IntentID == end.IntentID, where...)
				}
			}
		}
	}
}

func TestNoEvidenceMakesAChargedOrderFailOrGoRoundAgain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := evidenceAt(Outcome{IntentID: "pi_0"}, rapid.IntRange(unknown, intentStored).Draw(t, "orders"), rapid.IntRange(unknown, intentStored).Draw(t, "ledger"), unknown, unknown)
		conflicting := testOrder
		conflicting.Amount++
		for _, event := range rapid.SliceOf(rapid.SampledFrom([]Order{testOrder, conflicting})).Draw(t, "events") {
			e.add(fact{Event: &event})
		}
		states := rapid.SliceOfN(rapid.SampledFrom([]provider.IntentState{provider.IntentOpen, provider.IntentCanceled}), 0, 40).Draw(t, "spares")
		for i, state := range rapid.Permutation(append(states, provider.IntentSucceeded)).Draw(t, "intents") {
			e.add(fact{Intent: new(intentOf(testOrder, "pi_"+string(rune('0'+i)), state))})
		}
		repair := e.plan(lostPeriod).payment
		require.Equal(t, schemas.StatusPaid, repair.Status)
		require.Equal(t, testOrder.Amount, repair.Amount)
		require.False(t, repair.Resend)
	})
}

func TestWhatOnlyAPersonCanMendIsNamed(t *testing.T) {
	failed := Outcome{Status: schemas.StatusFailed, IntentID: "pi_1", FailureCode: "discarded", At: placed}
	charge := func(o Order, id string) fact { return fact{Intent: new(intentOf(o, id, provider.IntentSucceeded))} }
	foreign := Order{OrderCreated: schemas.OrderCreated{OrderID: testOrder.OrderID, Amount: 1999, Currency: "USD"}}
	for want, c := range map[string]struct {
		step  int
		facts []fact
	}{
		"charged by each of pi_1, pi_2":    {unknown, []fact{charge(testOrder, "pi_1"), charge(testOrder, "pi_2")}},
		"has failed, yet pi_2 charged it":  {shown, []fact{charge(testOrder, "pi_2")}},
		"its producer must write it again": {unknown, []fact{{Intent: new(intentOf(foreign, "pi_1", provider.IntentOpen))}}},
	} {
		e := evidenceAt(failed, c.step, c.step, c.step, c.step)
		for _, f := range c.facts {
			e.add(f)
		}
		change := e.plan(lostPeriod).changes[0]
		require.Equal(t, NeedsPerson, change.Kind)
		require.Contains(t, change.Detail, want)
	}
}

func TestASecondChargeIsNotTakenForThePayment(t *testing.T) {
	paid := Outcome{Status: schemas.StatusPaid, IntentID: "pi_1", At: placed}
	failed := Outcome{Status: schemas.StatusFailed, IntentID: "pi_1", At: placed}
	charge := func(id string) fact { return fact{Intent: new(intentOf(testOrder, id, provider.IntentSucceeded))} }
	first, second, givenBack := charge("pi_1"), charge("pi_2"), charge("pi_2")
	givenBack.Intent.Duplicate = true
	byHand := fact{Refund: &provider.Refund{ID: "re_1", IntentID: "pi_2", Amount: 1999, State: provider.RefundSucceeded}}
	ordered := fact{Refund: &provider.Refund{ID: "re_2", IntentID: "pi_1", RequestID: "rf_1", Deployment: "default", Amount: 5, State: provider.RefundSucceeded}}
	result := fact{Result: &Row{Order: testOrder, Outcome: paid}}
	for name, c := range map[string]struct {
		shown, want Outcome
		facts       []fact // the provider lists the newest first
		person      string
	}{
		"the order names the first":       {paid, paid, []fact{second, first, byHand}, ""},
		"the result names the first":      {Outcome{}, paid, []fact{result, second, first, byHand}, ""},
		"the first is before the listing": {paid, paid, []fact{second, byHand}, ""},
		"and the second still stands":     {paid, paid, []fact{second}, "each of pi_1, pi_2"},
		"the order has failed":            {failed, failed, []fact{second, byHand}, ""},
		"nobody names one":                {Outcome{}, paid, []fact{second, first, byHand}, "each of pi_1, pi_2"},
		"the shop has refunded the first": {Outcome{}, paid, []fact{second, first, ordered}, "each of pi_1, pi_2"},
		"nobody knows that it had failed": {Outcome{}, Outcome{}, []fact{givenBack}, "pi_2 was refunded as an extra charge"},
	} {
		t.Run(name, func(t *testing.T) {
			e := &evidence{id: testOrder.OrderID, order: &Row{Order: testOrder, Outcome: c.shown}}
			for _, f := range c.facts {
				e.add(f)
			}
			todo := e.plan(lostPeriod)
			require.Equal(t, c.want.String(), todo.payment.String())
			require.False(t, todo.payment.Freed)
			if change := todo.changes[0]; c.person != "" || change.Kind == NeedsPerson {
				require.NotEmpty(t, c.person, change.Detail)
				require.Contains(t, change.Detail, c.person)
			}
		})
	}
}

func TestAKeysHashNeverChanges(t *testing.T) {
	require.Equal(t, "ba7816bf8f01cfea414140de5dae2223", HashKey("abc"))
}
