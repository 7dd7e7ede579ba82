package check

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The orders of soundOperations, by their index in Accepted, Orders, Results and Intents.
const (
	refunded = iota
	scheduled
	captured
	_
	disputed
	canceled
	abandoned
)

var due = start.Add(time.Minute)

// soundOperations returns a run with operations that keeps every promise. Each order is for 1000 UGX.
// The refunded one has a refund of 600 that the bank returned, then one of 600 that stands, and one of 100 by hand.
func soundOperations() Evidence {
	e := Evidence{Refunds: map[string][]Refund{}, ActionTimeout: time.Minute}
	add := func(id, method string, terms Terms, amount int64, failureCode string) {
		content := Content{"customer of " + id, 1000, "UGX", method, terms}
		status, intent := "paid", Object{ID: "pi_" + id, Status: "succeeded", Created: due.Unix()}
		if intent.Metadata.OrderID = id; amount == 0 {
			status, intent.Status = "failed", "canceled"
		} else {
			e.Charges = append(e.Charges, Charge{id, amount * 100, "ugx"})
		}
		e.Accepted = append(e.Accepted, Accepted{id, content, start})
		e.Orders = append(e.Orders, Order{ID: id, Content: content, Status: status, FailureCode: failureCode, CreatedAt: start, AmountCaptured: amount})
		e.Records.Results = append(e.Records.Results, Result{id, status, 1000, "UGX", due, amount})
		e.Provider.Intents = append(e.Provider.Intents, intent)
		if id != "canceled" {
			e.Records.Orders = append(e.Records.Orders, Event{id, content})
		}
		if !terms.NotBefore.IsZero() {
			e.Records.Commands = append(e.Records.Commands, Command{"schedule", Event{id, content}})
		}
	}
	add("refunded", RefundFails, Terms{}, 1000, "")
	add("scheduled", Healthy, Terms{NotBefore: due}, 1000, "")
	add("captured", Healthy, Terms{CaptureMethod: "manual"}, 700, "")
	add("authenticated", Authentication, Terms{ReturnURL: "shop"}, 1000, "")
	add("disputed", Disputed, Terms{}, 1000, "")
	add("canceled", Healthy, Terms{NotBefore: due}, 0, "canceled_by_request")
	add("abandoned", Authentication, Terms{ReturnURL: "shop"}, 0, "authentication_timeout")
	e.Orders[scheduled].MethodType, e.Orders[scheduled].CaptureMethod = "card", "automatic"

	returned, standing, byHand := Refund{RefundID("refunded", "a"), 600, "failed", "expired"}, Refund{RefundID("refunded", "b"), 600, "succeeded", ""}, Refund{"re_3", 100, "succeeded", ""}
	e.Requests = []Request{
		{OrderID: "refunded", Action: AskRefund, Key: "a", Amount: 600, Accepted: true, At: start, Told: returned},
		{OrderID: "refunded", Action: AskRefund, Key: "b", Amount: 600, Accepted: true, At: start.Add(3 * time.Second), Told: standing},
		{OrderID: "refunded", Action: RefundByHand, Amount: 100, InDoubt: true},
		{OrderID: "captured", Action: AskCapture, Amount: 700, Accepted: true},
		{OrderID: "authenticated", Action: PassChallenge, Accepted: true},
		{OrderID: "canceled", Action: AskCancel, Accepted: true, At: start},
	}
	e.Refunds["refunded"], e.Orders[refunded].AmountRefunded = []Refund{returned, standing, byHand}, 700
	for i, refund := range e.Refunds["refunded"] {
		made := Object{ID: "re_" + string(rune('1'+i)), Intent: "pi_refunded", Status: refund.Status, Amount: refund.Amount * 100, Currency: "ugx"}
		if refund != byHand {
			made.Metadata.RefundID = refund.ID
		}
		e.Provider.Refunds = append(e.Provider.Refunds, made)
		announce(&e, "refunded", Change{OccurredAt: start.Add(2 * time.Second), Refund: refund, Refunded: []int64{0, 600, 700}[i]})
	}
	e.Orders[disputed].DisputeStatus, e.Provider.Disputes = "lost", []Object{{ID: "du_1", Intent: "pi_disputed", Status: "lost"}}
	announce(&e, "disputed", Change{DisputeStatus: "lost"})
	return e
}

func announce(e *Evidence, orderID string, c Change) {
	c.OrderID, c.Sequence, c.Amount, c.Currency, c.Captured = orderID, int64(len(e.Records.Changes)+1), 1000, "UGX", 1000
	e.Records.Changes = append(e.Records.Changes, c)
}

// askRefund adds an accepted refund of 300 for the scheduled order. With a status, the API and an event have it.
func askRefund(e *Evidence, status string) Refund {
	refund := Refund{ID: RefundID("scheduled", "c"), Amount: 300, Status: status}
	e.Requests = append(e.Requests, Request{OrderID: "scheduled", Action: AskRefund, Key: "c", Amount: 300, Accepted: true, Told: refund})
	if status != "" {
		e.Refunds["scheduled"] = []Refund{refund}
		announce(e, "scheduled", Change{Refund: refund})
	}
	return refund
}

func TestSoundOperationsPass(t *testing.T) {
	verdict := Judge(soundOperations())
	require.Empty(t, verdict.Violations)
	require.Equal(t, map[string]int{"succeeded": 1, "failed": 1}, verdict.Refunds)
	require.Equal(t, map[string]Balance{"UGX": balanced(470000, 70000)}, verdict.Balances)
}

func TestWhatIsNoViolationOfAnOperation(t *testing.T) {
	for name, change := range map[string]func(*Evidence){
		"a refund's key again":                    func(e *Evidence) { again(&e.Requests, 1) },
		"a refund whose client never had a reply": func(e *Evidence) { e.Requests[1].Accepted, e.Requests[1].InDoubt = false, true },
		"an unanswered refund that never arrived": func(e *Evidence) {
			e.Requests = append(e.Requests, Request{OrderID: "scheduled", Action: AskRefund, Key: "c", InDoubt: true})
		},
		"a refund that the operator called failed": func(e *Evidence) {
			id := askRefund(e, "failed").ID
			e.Requests = append(e.Requests, Request{OrderID: "scheduled", Action: ResolveFailed, Key: id, Accepted: true})
		},
		"a cancel that came too late": func(e *Evidence) {
			e.Requests = append(e.Requests, Request{OrderID: "scheduled", Action: AskCancel, Accepted: true, At: due})
		},
		"an event that a restored outbox sent again": func(e *Evidence) { e.StateLost = true; again(&e.Records.Changes, 0) },
		"a refund that a restore lost, refused the second time": func(e *Evidence) {
			askRefund(e, "")
			e.StateLost, e.Requests = true, append(e.Requests, Request{OrderID: "scheduled", Action: AskRefund, Key: "c"})
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := soundOperations()
			change(&e)
			require.Empty(t, Judge(e).Violations)
		})
	}
}

var operationBreaches = []breach{
	{"an intent confirmed early", ChargedEarly, "scheduled", func(e *Evidence) { e.Provider.Intents[scheduled].Created-- }},
	{"a result seen early", ChargedEarly, "scheduled", func(e *Evidence) { e.Records.Results[scheduled].SeenAt = due.Add(-time.Millisecond) }},
	{"a schedule with no copy", MissingEvent, "scheduled", func(e *Evidence) { remove(&e.Records.Commands, 0) }},
	{"a scheduled order never published", MissingEvent, "scheduled", func(e *Evidence) { remove(&e.Records.Orders, scheduled) }},
	{"a command with other terms", WrongAmount, "scheduled", func(e *Evidence) { e.Records.Commands[0].NotBefore = start }},
	{"charged after a timely cancel", UnaskedCharge, "scheduled", func(e *Evidence) {
		e.Requests = append(e.Requests, Request{OrderID: "scheduled", Action: AskCancel, Accepted: true, At: start})
	}},
	{"cancelled by nobody", WrongStatus, "abandoned", func(e *Evidence) { e.Orders[abandoned].FailureCode = "canceled_by_request" }},
	{"cancelled and charged", WrongStatus, "canceled", func(e *Evidence) {
		e.Requests[5].At, e.Charges = due, append(e.Charges, Charge{"canceled", 100000, "ugx"})
	}},
	{"cancelled and left as a dead letter", Lost, "canceled", func(e *Evidence) {
		e.Orders[canceled].Status, e.StateLost, e.Letters = "pending", true, []Letter{{OrderID: "canceled", State: "open"}}
		e.Records.Orders = append(e.Records.Orders, Event{"canceled", e.Orders[canceled].Content})
		remove(&e.Records.Results, canceled)
	}},
	{"timed out early", WrongStatus, "abandoned", func(e *Evidence) { e.ActionTimeout = time.Hour }},
	{"a present customer declined unasked", WrongStatus, "abandoned", func(e *Evidence) { e.Orders[abandoned].FailureCode = "authentication_required" }},
	{"paid without authentication", UnaskedCharge, "authenticated", func(e *Evidence) { e.Requests[4].Accepted = false }},
	{"captured by nobody", UnaskedCharge, "captured", func(e *Evidence) { e.Requests[3].Accepted, e.Charges[captured].Amount = false, 100000 }},
	{"captured in full", WrongAmount, "captured", func(e *Evidence) { e.Charges[captured].Amount = 100000 }},
	{"an authorisation left held", LeftHeld, "canceled", func(e *Evidence) { e.Provider.Intents[canceled].Status = "requires_capture" }},
	{"a challenge left open", LeftHeld, "abandoned", func(e *Evidence) { e.Provider.Intents[abandoned].Status = "requires_action" }},
	{"a phase after the result", WrongStatus, "captured", func(e *Evidence) { e.Orders[captured].Phase = "authorized" }},
	{"an event twice", OutOfSequence, "refunded", func(e *Evidence) { again(&e.Records.Changes, 2) }},
	{"a sequence that went back with a restore", OutOfSequence, "refunded", func(e *Evidence) {
		e.StateLost, e.Records.Changes = true, append(e.Records.Changes, Change{OrderID: "refunded", Sequence: 1})
	}},
	{"an event with another amount", WrongAmount, "refunded", func(e *Evidence) { e.Records.Changes[0].Amount++ }},

	{"one refund made twice", RefundedTwice, "refunded", func(e *Evidence) { again(&e.Provider.Refunds, 1) }},
	{"made twice, and returned twice", RefundedTwice, "refunded", func(e *Evidence) { again(&e.Provider.Refunds, 0) }},
	{"accepted while another held the money", OverRefunded, "refunded", func(e *Evidence) { e.Requests[1].At = start.Add(time.Second) }},
	{"an event above the capture", OverRefunded, "refunded", func(e *Evidence) { e.Records.Changes[1].Refunded = 1200 }},
	{"standing above the capture", OverRefunded, "refunded", func(e *Evidence) { e.Orders[refunded].AmountCaptured = 650 }},
	{"made although refused", StrayRefund, "refunded", func(e *Evidence) { e.Requests[1].Accepted = false }},
	{"made without an id, by nobody", StrayRefund, "refunded", func(e *Evidence) { remove(&e.Requests, 2) }},
	{"accepted and gone", LostRefund, "scheduled", func(e *Evidence) { askRefund(e, "") }},
	{"gone with a restore, and not sent again", LostRefund, "scheduled", func(e *Evidence) { askRefund(e, ""); e.StateLost = true }},
	{"accepted and still pending", LostRefund, "scheduled", func(e *Evidence) { askRefund(e, "pending") }},
	{"left unknown", LostRefund, "scheduled", func(e *Evidence) { askRefund(e, "unknown") }},
	{"failed for no reason", LostRefund, "scheduled", func(e *Evidence) { askRefund(e, "failed") }},
	{"by hand, and never heard of", LostRefund, "refunded", func(e *Evidence) { e.Refunds["refunded"] = e.Refunds["refunded"][:2] }},
	{"failed, and money moved", WrongRefund, "refunded", func(e *Evidence) { e.Provider.Refunds[0].Status = "succeeded" }},
	{"succeeded, and none moved", WrongRefund, "scheduled", func(e *Evidence) { askRefund(e, "succeeded") }},
	{"returned, and still called succeeded", WrongRefund, "refunded", func(e *Evidence) { e.Provider.Refunds[1].Status = "failed" }},
	{"refunded in the wrong unit", WrongRefund, "refunded", func(e *Evidence) { e.Provider.Refunds[1].Amount = 600 }},
	{"not the amount asked for", WrongRefund, "refunded", func(e *Evidence) { e.Requests[1].Amount = 500 }},
	{"another id for the key", WrongRefund, "refunded", func(e *Evidence) { e.Requests[1].Told.ID = "rf_other" }},
	{"an outcome never announced", WrongRefund, "refunded", func(e *Evidence) { e.Records.Changes[1].Refund.Status = "pending" }},
	{"a dispute that the API lacks", WrongDispute, "disputed", func(e *Evidence) { e.Orders[disputed].DisputeStatus = "" }},
	{"a dispute never announced", WrongDispute, "disputed", func(e *Evidence) { remove(&e.Records.Changes, 3) }},
	{"a wrong total in an event", Unbalanced, "refunded", func(e *Evidence) { e.Records.Changes[2].Refunded = 600 }},
}

func TestMoneyThatDiffersIsReportedForTheOrderAndItsCurrency(t *testing.T) {
	for name, change := range map[string]func(*Evidence){
		"the API's refunds": func(e *Evidence) { e.Orders[captured].AmountRefunded++ },
		"the API's capture": func(e *Evidence) { e.Orders[captured].AmountCaptured = 1000 },
		"the result":        func(e *Evidence) { e.Records.Results[captured].Captured = 0 },
	} {
		e := soundOperations()
		change(&e)
		found := Judge(e).Violations
		require.Len(t, found, 2, name)
		require.Equal(t, []Violation{{Unbalanced, "captured", found[0].Detail}, {Unbalanced, "", found[1].Detail}}, found, name)
	}
	e := soundOperations()
	e.Provider.Refunds = append(e.Provider.Refunds, Object{Intent: "nobody's", Status: "succeeded", Amount: 1, Currency: "eur"})
	require.Len(t, Judge(e).Of(Unbalanced), 1, "a refund of no order's payment")
}
