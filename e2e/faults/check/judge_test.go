package check

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// sound returns a run that keeps every promise. Its orders, by index: 0 paid, 1 declined,
// 2 waiting as a dead letter, 3 paid after a replay.
func sound() Evidence {
	e := Evidence{Calm: []Span{{start, start.Add(time.Minute)}}, Patience: 5 * time.Second}
	e.Records.Hops = make([][]Event, 3)
	add := func(id, status string, content Content, hops ...int) {
		content.CustomerID = "customer of " + id
		e.Accepted = append(e.Accepted, Accepted{id, content, start})
		e.Orders = append(e.Orders, Order{ID: id, Content: content, Status: status})
		e.Records.Orders = append(e.Records.Orders, Event{id, content})
		for _, hop := range hops {
			e.Records.Hops[hop] = append(e.Records.Hops[hop], Event{id, content})
		}
		if status != "pending" {
			e.Records.Results = append(e.Records.Results, Result{id, status, content.Amount, content.Currency, start.Add(time.Second), 0})
		}
	}
	add("paid", "paid", Content{Amount: 1999, Currency: "USD", PaymentMethod: Healthy})
	add("declined", "failed", Content{Amount: 80, Currency: "JPY", PaymentMethod: Declined})
	add("waiting", "pending", Content{Amount: 500, Currency: "EUR", PaymentMethod: Broken}, 0, 1, 2)
	add("replayed", "paid", Content{Amount: 5000, Currency: "UGX", PaymentMethod: Broken}, 0, 1, 2, 0)
	e.Orders[0].AmountCaptured, e.Orders[3].AmountCaptured = 1999, 5000
	e.Charges = []Charge{{"paid", 1999, "usd"}, {"replayed", 500000, "ugx"}}
	e.Letters = []Letter{{ID: "1", OrderID: "waiting", State: "open"}, {ID: "2", OrderID: "replayed", State: "replayed"}}
	return e
}

func again[T any](list *[]T, i int)  { *list = append(*list, (*list)[i]) }
func remove[T any](list *[]T, i int) { *list = slices.Delete(*list, i, i+1) }

func balanced(captured, refunded int64) Balance {
	money := Money{captured, refunded}
	return Balance{money, money, money}
}

// breach is a change to sound evidence, and the one violation that it must bring.
type breach struct {
	name   string
	kind   Kind
	order  string
	change func(*Evidence)
}

func (b breach) check(t *testing.T, e Evidence) {
	b.change(&e)
	violations := Judge(e).Violations
	if b.kind != Unbalanced { // most breaches upset the balance too
		violations = slices.DeleteFunc(violations, func(v Violation) bool { return v.Kind == Unbalanced })
	}
	require.Len(t, violations, 1)
	require.Equal(t, b.kind, violations[0].Kind, violations[0])
	require.Equal(t, b.order, violations[0].OrderID)
}

func TestASoundRunPasses(t *testing.T) {
	require.Equal(t, Verdict{
		Accepted: 4, Paid: 2, Failed: 1, Waiting: 1, Timed: 1, Refunds: map[string]int{}, Violations: []Violation{},
		Balances: map[string]Balance{"JPY": {}, "USD": balanced(1999, 0), "UGX": balanced(500000, 0)},
	}, Judge(sound()))
}

func TestWhatIsNoViolation(t *testing.T) {
	for name, change := range map[string]func(*Evidence){
		"a resend that got the same order":  func(e *Evidence) { again(&e.Accepted, 0) },
		"a dead letter whose charge landed": func(e *Evidence) { e.Charges = append(e.Charges, Charge{"waiting", 500, "eur"}) },
		"a retry of the test's own copy": func(e *Evidence) {
			e.Records.Copies = map[string]int{"waiting": 1}
			again(&e.Records.Hops[0], 0)
		},
		"a long wait because a fault began": func(e *Evidence) {
			e.Calm[0].To = start.Add(time.Second)
			e.Records.Results[0].SeenAt = start.Add(time.Minute)
		},
		"a long wait of a failing payment": func(e *Evidence) { e.Records.Results[2].SeenAt = start.Add(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			e := sound()
			change(&e)
			require.Empty(t, Judge(e).Violations)
		})
	}
}

func TestEachViolationIsReported(t *testing.T) {
	cases := []breach{
		{"gone from the API", Lost, "paid", func(e *Evidence) { remove(&e.Orders, 0) }},
		{"pending out of view", Lost, "waiting", func(e *Evidence) { remove(&e.Letters, 0) }},
		{"pending after a discard", Lost, "waiting", func(e *Evidence) { e.Letters[0].State = "discarded" }},
		{"two charges", ChargedTwice, "paid", func(e *Evidence) { again(&e.Charges, 0) }},
		{"one reference paid by two orders", ChargedTwice, "rival", func(e *Evidence) {
			rival := e.Orders[3].Rival()
			e.Accepted, e.Orders = append(e.Accepted, Accepted{"rival", rival, start}), append(e.Orders, Order{ID: "rival", Content: rival, Status: "paid"})
			e.Records.Orders, e.Charges = append(e.Records.Orders, Event{"rival", rival}), append(e.Charges, Charge{"rival", 500000, "ugx"})
			e.Records.Results = append(e.Records.Results, Result{"rival", "paid", 5000, "UGX", start, 0})
		}},
		{"a resend made another order", DuplicateOrder, "twin", func(e *Evidence) {
			twin := e.Orders[1].Content
			e.Orders = append(e.Orders, Order{ID: "twin", Content: twin, Status: "failed"})
			e.Records.Orders = append(e.Records.Orders, Event{"twin", twin})
			e.Records.Results = append(e.Records.Results, Result{"twin", "failed", 80, "JPY", start, 0})
		}},
		{"a charge for nothing", StrayCharge, "ghost", func(e *Evidence) { e.Charges = append(e.Charges, Charge{"ghost", 1, "usd"}) }},
		{"paid and not charged", WrongStatus, "paid", func(e *Evidence) { remove(&e.Charges, 0) }},
		{"failed and charged", WrongStatus, "declined", func(e *Evidence) { e.Charges = append(e.Charges, Charge{"declined", 80, "jpy"}) }},
		{"a good card failed", WrongStatus, "paid", func(e *Evidence) {
			remove(&e.Charges, 0)
			e.Orders[0].Status, e.Records.Results[0].Status = "failed", "failed"
		}},
		{"a result never applied", WrongStatus, "paid", func(e *Evidence) { e.Orders[0].Status = "pending" }},
		{"stored differently", WrongAmount, "paid", func(e *Evidence) { e.Accepted[0].Amount++ }},
		{"a changed event", WrongAmount, "paid", func(e *Evidence) { e.Records.Orders[0].Amount++ }},
		{"a changed retry", WrongAmount, "waiting", func(e *Evidence) { e.Records.Hops[1][0].Currency = "USD" }},
		{"a changed result", WrongAmount, "paid", func(e *Evidence) { e.Records.Results[0].Amount++ }},
		{"charged in the wrong unit", WrongAmount, "replayed", func(e *Evidence) { e.Charges[1].Amount = 5000 }},
		{"charged in the wrong currency", WrongAmount, "paid", func(e *Evidence) { e.Charges[0].Currency = "eur" }},
		{"two events", DuplicateEvent, "paid", func(e *Evidence) { again(&e.Records.Orders, 0) }},
		{"no event", MissingEvent, "paid", func(e *Evidence) { remove(&e.Records.Orders, 0) }},
		{"two retries", DuplicateHop, "waiting", func(e *Evidence) { again(&e.Records.Hops[1], 0) }},
		{"two dead letters", DuplicateHop, "waiting", func(e *Evidence) { again(&e.Letters, 0) }},
		{"one replay sent twice", DuplicateHop, "replayed", func(e *Evidence) { again(&e.Records.Hops[0], 1) }},
		{"two results", DuplicateResult, "paid", func(e *Evidence) { again(&e.Records.Results, 0) }},
		{"no result", MissingResult, "paid", func(e *Evidence) { remove(&e.Records.Results, 0) }},
		{"an event for nothing", StrayRecord, "ghost", func(e *Evidence) { e.Records.Orders = append(e.Records.Orders, Event{OrderID: "ghost"}) }},
		{"bad bytes", StrayRecord, "", func(e *Evidence) { e.Records.Unreadable = []string{"orders/0 at 7"} }},
		{"slow in calm", HeldUp, "paid", func(e *Evidence) { e.Records.Results[0].SeenAt = start.Add(6 * time.Second) }},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { c.check(t, sound()) })
	}
	for _, c := range operationBreaches {
		t.Run(c.name, func(t *testing.T) { c.check(t, soundOperations()) })
	}
	untested := slices.Concat(Promises...)
	for _, c := range slices.Concat(cases, operationBreaches) {
		untested = slices.DeleteFunc(untested, func(kind Kind) bool { return kind == c.kind })
	}
	require.Empty(t, untested)
}
