package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Kind names a way of breaking a promise.
type Kind string

// The kinds of violation.
const (
	Lost            Kind = "lost"
	ChargedTwice    Kind = "charged twice"
	DuplicateOrder  Kind = "two orders for one key"
	StrayCharge     Kind = "charged without an order"
	WrongStatus     Kind = "wrong status"
	WrongAmount     Kind = "wrong amount or content"
	DuplicateEvent  Kind = "duplicate order event"
	MissingEvent    Kind = "missing order event"
	DuplicateHop    Kind = "duplicate retry or dead letter"
	DuplicateResult Kind = "duplicate result"
	MissingResult   Kind = "missing result"
	StrayRecord     Kind = "stray or unreadable record"
	HeldUp          Kind = "healthy order held up"

	ChargedEarly  Kind = "charged before it was due"
	UnaskedCharge Kind = "charged against the client's word"
	LeftHeld      Kind = "authorisation or challenge left open"
	OutOfSequence Kind = "payment event out of sequence"
	RefundedTwice Kind = "refunded twice"
	OverRefunded  Kind = "refunds exceed the capture"
	StrayRefund   Kind = "refund that nobody asked for"
	LostRefund    Kind = "refund lost"
	WrongRefund   Kind = "wrong refund status or amount"
	WrongDispute  Kind = "wrong dispute status"
	Unbalanced    Kind = "money does not balance"
)

// Promises lists the kinds that break promise 1, promise 2 and so on.
var Promises = [][]Kind{
	{Lost},
	{ChargedTwice, DuplicateOrder, StrayCharge},
	{WrongStatus, WrongAmount, ChargedEarly, UnaskedCharge, LeftHeld},
	{DuplicateEvent, MissingEvent, DuplicateHop, DuplicateResult, MissingResult, OutOfSequence, StrayRecord},
	{HeldUp},
	{RefundedTwice, OverRefunded, StrayRefund, LostRefund, WrongRefund, WrongDispute, Unbalanced},
}

// Violation is one broken promise.
type Violation struct {
	Kind    Kind   `json:"kind"`
	OrderID string `json:"order_id"`
	Detail  string `json:"detail"`
}

func (v Violation) String() string {
	return fmt.Sprintf("%s: order %s: %s", v.Kind, v.OrderID, v.Detail)
}

// Verdict is what the evidence shows.
type Verdict struct {
	Accepted int `json:"accepted"`
	Paid     int `json:"paid"`
	Failed   int `json:"failed"`
	Waiting  int `json:"waiting_as_dead_letters"`
	// Forgotten counts the orders that only lost commits held, and SecondOrders those that failed for having another's key.
	Forgotten    int `json:"forgotten"`
	SecondOrders int `json:"second_orders"`
	// Timed counts the healthy orders that were accepted in calm, on which promise 5 rests.
	Timed int `json:"timed"`
	// Refunds counts those that the order API accepted, by the status in which they ended.
	Refunds map[string]int `json:"refunds"`
	// Balances has the money of the orders that have ended, by currency.
	Balances   map[string]Balance `json:"balances"`
	Violations []Violation        `json:"violations"`
}

// Of returns the violations of these kinds.
func (v Verdict) Of(kinds ...Kind) []Violation {
	return slices.DeleteFunc(slices.Clone(v.Violations), func(x Violation) bool { return !slices.Contains(kinds, x.Kind) })
}

// dossier is the evidence about one order id.
type dossier struct {
	id       string
	accepted *Accepted
	order    *Order
	events   []Event
	copies   int
	hops     [][]Event
	results  []Result
	charges  []Charge
	letters  map[string]int // by state
	verdict  *Verdict

	requests []Request
	commands []Command
	changes  []Change // those from before a wipe too
	refunds  []Refund
	provider Account

	stateLost, wiped bool // in this run
	wipedEvents      []Event
	wipedResults     []Result
}

// Judge checks every order against the six promises.
func Judge(e Evidence) Verdict {
	verdict := Verdict{Refunds: map[string]int{}, Balances: map[string]Balance{}, Violations: []Violation{}}
	for _, records := range append(slices.Clone(e.Wiped), e.Records) {
		for _, record := range records.Unreadable {
			verdict.Violations = append(verdict.Violations, Violation{Kind: StrayRecord, Detail: record})
		}
	}
	customers := map[string]bool{}
	for _, order := range e.Orders {
		customers[order.CustomerID] = true
	}
	dossiers := sortByOrder(e, &verdict)
	orderOfCustomer := map[string]string{}
	for _, id := range slices.Sorted(maps.Keys(dossiers)) {
		d := dossiers[id]
		switch {
		case d.order == nil && d.forgotten(customers):
			verdict.Forgotten++
			continue
		case d.order == nil:
		case d.gaveUpItsKey(dossiers):
			verdict.SecondOrders++
		default:
			if other, ok := orderOfCustomer[d.order.CustomerID]; ok {
				d.report(DuplicateOrder, "the same request also made order %s", other)
			}
			orderOfCustomer[d.order.CustomerID] = id
		}
		if d.accepted != nil {
			verdict.Accepted++
		}
		if d.order == nil {
			d.checkUnknown()
			continue
		}
		d.checkEnded()
		d.checkStatus(e.ActionTimeout)
		d.checkContent()
		d.checkOnce()
		d.checkNotHeldUp(e.Calm, e.Patience)
		d.checkSchedule()
		d.checkConsent()
		d.checkNothingHeld()
		d.checkRefunds()
		d.checkDispute()
		d.checkBalance()
	}
	checkTotals(dossiers, &verdict)
	checkInvoices(dossiers)
	return verdict
}

func sortByOrder(e Evidence, verdict *Verdict) map[string]*dossier {
	dossiers := make(map[string]*dossier, len(e.Orders))
	of := func(id string) *dossier {
		if dossiers[id] == nil {
			dossiers[id] = &dossier{
				id: id, copies: e.Records.Copies[id], hops: make([][]Event, len(e.Records.Hops)),
				verdict: verdict, stateLost: e.StateLost, wiped: len(e.Wiped) > 0,
			}
		}
		return dossiers[id]
	}
	for i, accepted := range e.Accepted {
		if d := of(accepted.ID); d.accepted == nil {
			d.accepted = &e.Accepted[i]
		}
	}
	for i, order := range e.Orders {
		of(order.ID).order = &e.Orders[i]
	}
	for _, event := range e.Records.Orders {
		d := of(event.OrderID)
		d.events = append(d.events, event)
	}
	for i, topic := range e.Records.Hops {
		for _, event := range topic {
			d := of(event.OrderID)
			d.hops[i] = append(d.hops[i], event)
		}
	}
	for _, result := range e.Records.Results {
		d := of(result.OrderID)
		d.results = append(d.results, result)
	}
	for _, charge := range e.Charges {
		d := of(charge.OrderID)
		d.charges = append(d.charges, charge)
	}
	for _, letter := range e.Letters {
		d := of(letter.OrderID)
		if d.letters == nil {
			d.letters = map[string]int{}
		}
		d.letters[letter.State]++
	}
	for _, wiped := range e.Wiped {
		addWiped(wiped, of)
	}
	addOperations(e, of)
	return dossiers
}

func (d *dossier) report(kind Kind, format string, args ...any) {
	d.verdict.Violations = append(d.verdict.Violations, Violation{kind, d.id, fmt.Sprintf(format, args...)})
}

// checkUnknown judges an id that the order API does not have.
func (d *dossier) checkUnknown() {
	switch {
	case d.accepted != nil:
		d.report(Lost, "it was accepted, and the order API does not list it")
	case len(d.charges) > 0:
		d.report(StrayCharge, "the provider charged %v", d.charges)
	default:
		d.report(StrayRecord, "it is on a topic, in a dead letter or at the provider, and is no order")
	}
}

func (d *dossier) checkEnded() {
	switch {
	case d.order.Status == "paid":
		d.verdict.Paid++
	case d.order.Status == "failed":
		d.verdict.Failed++
	case d.letters["open"] > 0 && !d.accepts(AskCancel):
		d.verdict.Waiting++
	case len(d.results) == 0:
		d.report(Lost, "%s with no result and no open dead letter (events %d, hops %v, charges %d, dead letters %v)",
			d.order.Status, len(d.events), d.hopCounts(), len(d.charges), d.letters)
	}
}

func (d *dossier) checkStatus(actionTimeout time.Duration) {
	status, method := d.order.Status, d.order.PaymentMethod
	switch {
	case status == "paid" && len(d.charges) == 0:
		d.report(WrongStatus, "paid, and the provider has no charge")
	case status == "failed" && len(d.charges) > 0:
		d.report(WrongStatus, "failed, and the provider charged it")
	case status == "failed" && !d.mayFail(actionTimeout):
		d.report(WrongStatus, "failed with %q, although %s is never declined for good and nobody ended it", d.order.FailureCode, method)
	}
	for _, result := range slices.Concat(d.results, d.wipedResults) {
		if result.Status != status {
			d.report(WrongStatus, "%s in the order API, and its result says %s", status, result.Status)
		}
	}
}

func (d *dossier) checkContent() {
	want := d.order.asSent()
	if d.accepted != nil && d.accepted.Content != want {
		d.report(WrongAmount, "the client sent %v, and the order API has %v", d.accepted.Content, want)
	}
	events := slices.Concat(d.events, slices.Concat(d.hops...), d.wipedEvents)
	for _, command := range d.commands {
		events = append(events, command.Event)
	}
	for _, event := range events {
		if event.Content != want {
			d.report(WrongAmount, "the order is %v, and an event says %v", want, event.Content)
		}
	}
	for _, result := range slices.Concat(d.results, d.wipedResults) {
		if result.Amount != want.Amount || result.Currency != want.Currency {
			d.report(WrongAmount, "the order is %v, and its result says %d %s", want, result.Amount, result.Currency)
		}
	}
	for _, change := range d.changes {
		if change.Amount != want.Amount || change.Currency != want.Currency {
			d.report(WrongAmount, "the order is %v, and event %d says %d %s", want, change.Sequence, change.Amount, change.Currency)
		}
	}
	for _, charge := range d.charges {
		if !d.mayTake(charge.Amount) || !strings.EqualFold(charge.Currency, want.Currency) {
			d.report(WrongAmount, "the order is %v, and the provider charged %d %s", want, charge.Amount, charge.Currency)
		}
	}
}

func (d *dossier) checkOnce() {
	if len(d.charges) > 1 {
		d.report(ChargedTwice, "%d charges", len(d.charges))
	}
	if n := len(d.events); n == 0 && !d.wiped && !d.canceledWhileScheduled() {
		d.report(MissingEvent, "it is not on orders")
	} else if n > 1 {
		d.report(DuplicateEvent, "%d times on orders", n)
	}
	if n := len(d.results); n == 0 && (d.order.Status == "paid" || d.order.Status == "failed") {
		d.report(MissingResult, "%s, and not on payments", d.order.Status)
	} else if n > 1 {
		d.report(DuplicateResult, "%d times on payments", n)
	}

	if d.stateLost { // an order that is sent again starts its hops over
		return
	}
	// A record makes at most one record on the next topic, and the last makes at most one dead letter.
	letters := 0
	for _, n := range d.letters {
		letters += n
	}
	sources := len(d.events) + d.copies + d.letters["replayed"]
	for _, n := range append(d.hopCounts(), letters) {
		if n > sources {
			d.report(DuplicateHop, "events %d, hops %v, dead letters %v", len(d.events)+d.copies, d.hopCounts(), d.letters)
			break
		}
		sources = n
	}
}

func (d *dossier) hopCounts() []int {
	counts := make([]int, len(d.hops))
	for i, events := range d.hops {
		counts[i] = len(events)
	}
	return counts
}

// checkNotHeldUp counts only the wait inside a calm span: a fault may rightly hold anything up.
func (d *dossier) checkNotHeldUp(calm []Span, patience time.Duration) {
	if d.accepted == nil || !d.accepted.Prompt() || d.mayHave(AskCancel) || len(d.results) == 0 {
		return
	}
	accepted := d.accepted.At
	for _, span := range calm {
		if accepted.Before(span.From) || span.To.Sub(accepted) <= patience {
			continue
		}
		d.verdict.Timed++
		if waited := d.results[0].SeenAt.Sub(accepted); waited > patience {
			d.report(HeldUp, "accepted at %s with no fault about, its result took %s",
				accepted.UTC().Format("15:04:05.000"), waited.Round(time.Millisecond))
		}
	}
}
