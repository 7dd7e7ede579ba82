package audit

import (
	"cmp"
	"slices"

	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
)

// Statuses of an order, as its API spells them.
const (
	pending = "pending"
	paid    = "paid"
	failed  = "failed"
)

// maxPerStage keeps an orderRecord small however often its order is repeated on a topic.
const maxPerStage = 16

// An event is one appearance of an order at a stage.
type event struct {
	stage    stage
	at       millis.Time
	amount   int64 // in ISO 4217 minor units
	currency string
	status   string // at accepted and in results
	captured int64  // what was taken, if that is not amount; at accepted, in results and at charged
	canceled bool   // in results: the shop cancelled the order

	intent        string // at charged, as are the next two
	origin        origin
	intentCreated millis.Time
	providerRef   string // in results, and at accepted once it is paid

	partition int32
	offset    int64
	step      int  // attempts and replays so far: it grows with every hop
	resent    bool // the pipeline sent it again from its database, so its steps start over

	timed bool // its delay has been counted in a bucket
}

// taken is the money that a paid order, its result or its charge says was taken.
func (e *event) taken() int64 { return cmp.Or(e.captured, e.amount) }

func (e *event) setCaptured(captured int64) {
	if captured != e.amount {
		e.captured = captured
	}
}

// An openIntent has not been charged, and still can be.
type openIntent struct {
	id      string
	created millis.Time
	checked millis.Time // when it was last read

	origin     origin
	processing bool                 // the money is on its way, or held
	waiting    provider.IntentState // its state, unless that is open
}

// A suspicion is a gap that has outlasted the grace. Once confirmed, it is a finding.
type suspicion struct {
	kind      string
	stage     stage
	since     millis.Time // as in the gap
	raised    millis.Time // when it was first suspected
	confirmed bool
}

// An orderRecord is all that the audit knows of one order.
type orderRecord struct {
	id      string
	created millis.Time // or fell due, if it was scheduled: its ages count from then
	events  []event
	intents []openIntent
	// hasNamedIntent is set once an intent with our deployment's name was seen, in any state.
	hasNamedIntent bool
	claims         []claim
	uncounted      bool // it is foreign, so its charges are not in the totals
	letter         letter
	operations

	statusChecked millis.Time // when the order API was last asked for this order alone
	// prunedBefore is how far pruning had got when this orderRecord was made. If the
	// order is older than that, an earlier orderRecord of it may have been pruned.
	prunedBefore millis.Time
	unread       unread

	// The fields below are the judge's last verdict.
	suspicions []suspicion
	findings   []Finding // resolved ones too, with only their Kind, Stage, Detail and FoundAt: assess adds the rest
	waitingAt  string    // the stage that it waits at, unjudged, or ""
	uncopied   int       // its records that the aggregate lacks
}

func (o *orderRecord) chargedOn(intent string) bool {
	return slices.ContainsFunc(o.events, func(e event) bool { return e.intent == intent })
}

func (o *orderRecord) first(s stage) *event {
	for i := range o.events {
		if o.events[i].stage == s {
			return &o.events[i]
		}
	}
	return nil
}

func (o *orderRecord) count(s stage) (n int) {
	for i := range o.events {
		if o.events[i].stage == s {
			n++
		}
	}
	return n
}

// furthest is the last place where the order was seen on its way to a result: its latest
// Kafka record, or else its acceptance by the order API.
func (o *orderRecord) furthest() *event {
	// An order that was sent again has started over. A dead letter stays one,
	// though: only a replay moves it on.
	last := o.highestStep(0)
	if times, at := o.resends(); times > 0 && last.stage != deadLettered {
		last = o.highestStep(at)
	}
	if last == nil {
		return o.first(accepted)
	}
	return last
}

// highestStep is the order's latest Kafka record among those since a time. It goes by their
// steps, since the order in which topics are read says nothing.
func (o *orderRecord) highestStep(from millis.Time) (last *event) {
	for i := range o.events {
		e := &o.events[i]
		if (e.stage == ordered || e.stage.isHop()) && e.at >= from && (last == nil || e.step > last.step || e.step == last.step && e.at > last.at) {
			last = e
		}
	}
	return last
}

// resends says how often the order was sent again from SQL, and when last.
func (o *orderRecord) resends() (times int, last millis.Time) {
	for _, e := range o.events {
		if e.resent {
			times, last = times+1, max(last, e.at)
		}
	}
	return times, last
}

// lifetime is the first and the last time that is known of the order.
func (o *orderRecord) lifetime() (first, last millis.Time) {
	first = o.created
	for i := range o.events {
		first, last = millis.Earliest(first, o.events[i].at), max(last, o.events[i].at)
	}
	return first, last
}

// outcome is the order's status, and the event that decided it: the result, or else the
// order API's final status. With neither, it is pending and nil.
func (o *orderRecord) outcome() (string, *event) {
	for _, s := range [...]stage{completed, accepted} {
		if e := o.first(s); e != nil && e.status != pending {
			return e.status, e
		}
	}
	return pending, nil
}

// intentsChecked is when the least recently read of its open intents was read, or 0.
func (o *orderRecord) intentsChecked() (checked millis.Time) {
	for _, in := range o.intents {
		checked = millis.Earliest(checked, in.checked)
	}
	return checked
}
