package audit

import (
	"fmt"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/money"
)

// The kinds of finding. Each is also the name of its list in the report.
const (
	lost                = "lost"
	duplicated          = "duplicated"
	mismatched          = "mismatched"
	chargedWithoutOrder = "charged_without_order"
	paidWithoutCharge   = "paid_without_charge"
	failedButCharged    = "failed_but_charged"
	chargedElsewhere    = "charged_elsewhere"

	captureMismatched    = "capture_mismatched"
	refundMismatched     = "refund_mismatched"
	refundDuplicated     = "refund_duplicated"
	refundedAboveCapture = "refunded_above_capture"
	refundStuck          = "refund_stuck"
	failedButHeld        = "failed_but_held"
)

var kinds = []string{
	lost, duplicated, mismatched, chargedWithoutOrder, paidWithoutCharge, failedButCharged, chargedElsewhere,
	captureMismatched, refundMismatched, refundDuplicated, refundedAboveCapture, refundStuck, failedButHeld,
}

// contradictions are findings that rest only on what was seen. Nothing that is
// still unread could excuse them, so they are reported at once.
func (o *orderRecord) contradictions() (found []Finding) {
	add := func(kind string, s stage, format string, args ...any) {
		found = append(found, Finding{Kind: kind, Stage: s.String(), Detail: fmt.Sprintf(format, args...)})
	}
	if n := o.count(ordered); n > 1 {
		add(duplicated, ordered, "It is on %s %d times.", ordered, n)
	} else if e := o.repeatedHop(); e != nil {
		add(duplicated, e.stage, "One failure of it is on %s more than once.", e.stage)
	}
	if n := o.count(completed); n > 1 {
		add(duplicated, completed, "It has %d results.", n)
	}
	if n := o.count(charged); n > 1 {
		add(duplicated, charged, "The provider charged it %d times. Too much: %s.", n, describeCharges(o.extraCharges()))
	}
	if detail, _ := o.repeatedRefunds(); detail != "" {
		add(refundDuplicated, refunded, "%s", detail)
	}
	if was, is := o.changedAmount(); is != nil {
		add(mismatched, is.stage, "It is for %s at %s, but for %s at %s.",
			money.Format(was.amount, was.currency), was.stage, money.Format(is.amount, is.currency), is.stage)
	}

	outcome, _ := o.outcome()
	if order := o.first(accepted); order != nil && order.status != pending && order.status != outcome {
		add(mismatched, accepted, "Its result is %s, but the order API says %s.", outcome, order.status)
	}
	if outcome == failed && o.first(charged) != nil {
		add(failedButCharged, charged, "It failed, but the provider charged %s.", describeCharges(o.charges()))
	}
	return found
}

// repeatedHop allows each step once, and once more each time the order was sent again.
func (o *orderRecord) repeatedHop() *event {
	resends, _ := o.resends()
	for i, e := range o.events {
		if !e.stage.isHop() || e.resent {
			continue
		}
		earlier := 0
		for _, other := range o.events[:i] {
			if other.stage == e.stage && other.step == e.step && !other.resent {
				earlier++
			}
		}
		if earlier > resends {
			return &o.events[i]
		}
	}
	return nil
}

// changedAmount returns the order's first event and the first to differ from it.
// Later stages inherit a change, which is still one change.
func (o *orderRecord) changedAmount() (was, is *event) {
	for i := range o.events {
		if e := &o.events[i]; was == nil || e.precedes(was) {
			was = e
		}
	}
	for i := range o.events {
		if e := &o.events[i]; (e.amount != was.amount || e.currency != was.currency) && (is == nil || e.precedes(is)) {
			is = e
		}
	}
	return was, is
}

// precedes orders events as the pipeline does.
func (e *event) precedes(other *event) bool {
	if e.stage.isHop() && other.stage.isHop() {
		return e.step < other.step
	}
	return e.stage.rank() < other.stage.rank()
}

// A gap is an event that should follow and has not been seen. Nearly all close
// within moments; the judge decides when one has become a finding.
type gap struct {
	kind  string
	stage stage
	since millis.Time
	// missing is the stage at which the event should appear.
	missing stage
	// record, if set, is the order's last Kafka record. Its consumer may just not have reached it yet.
	record *event
	// awaited is set when some consumer has yet to reach a record that may close the gap.
	awaited bool
	// urgent is set when waiting cannot close the gap, so it needs no grace.
	urgent bool
	// blind is set when the event may have been deleted unread.
	blind bool
	// patience is added to the grace.
	patience time.Duration
	// needsRefunds is set when a fresh list of the order's refunds at the provider may close the gap.
	needsRefunds bool
	// amount is the money at risk, in a gap about an operation.
	amount int64
	// growsAt, if set, is the watermark at which the amount rises though nothing more is seen.
	growsAt millis.Time
	// detail is set when the gap lies between things that were seen, so that no deleted record can excuse it.
	detail string
}

func (o *orderRecord) gaps(mirrored bool) (gaps []gap) {
	last, order, result, charge := o.furthest(), o.first(accepted), o.first(completed), o.first(charged)
	outcome, decidedBy := o.outcome()

	switch {
	case result == nil && decidedBy != nil:
		gaps = append(gaps, gap{kind: mismatched, stage: completed, since: last.at, missing: completed})
	case o.waitsInPhase():
	case result != nil && result.canceled: // an order that was cancelled while scheduled never reaches its topic
	case last != nil && last.stage == accepted:
		gaps = append(gaps, gap{kind: lost, stage: accepted, since: max(order.at, o.created), missing: ordered})
	case result == nil && last != nil && last.stage != deadLettered:
		gaps = append(gaps, gap{kind: lost, stage: last.stage, since: last.at, missing: completed, record: last})
	}
	if result != nil && order != nil && order.status == pending {
		gaps = append(gaps, gap{kind: mismatched, stage: accepted, since: result.at, missing: accepted})
	}
	if outcome == paid && !o.hasOwnCharge() {
		gaps = append(gaps, gap{kind: paidWithoutCharge, stage: decidedBy.stage, since: decidedBy.at, missing: charged})
	}
	// A result does not prove that the order exists: the pipeline writes one for whatever it charges.
	if charge != nil && last == nil {
		gaps = append(gaps, gap{kind: chargedWithoutOrder, stage: charged, since: charge.at, missing: ordered})
	}
	// This gap closes when a person resolves the order, which gives it a result. A dead letter
	// will get no result by waiting, so it needs no grace.
	if intent, created := o.chargeElsewhere(); intent != "" && last != nil {
		gaps = append(gaps, gap{kind: chargedElsewhere, stage: charged, since: created, missing: completed, urgent: last.stage == deadLettered})
	}
	if !mirrored {
		return gaps
	}
	for _, pair := range copies {
		switch originals, copied := o.count(pair.original), o.count(pair.copy); {
		case copied < originals:
			gaps = append(gaps, gap{kind: lost, stage: pair.copy, since: o.newest(pair.original), missing: pair.copy})
		case copied > max(originals, 1):
			gaps = append(gaps, gap{kind: duplicated, stage: pair.copy, since: o.newest(pair.copy), missing: pair.original})
		}
	}
	return gaps
}

func (o *orderRecord) newest(s stage) (t millis.Time) {
	for _, e := range o.events {
		if e.stage == s {
			t = max(t, e.at)
		}
	}
	return t
}

// describe puts a gap into a sentence.
func (o *orderRecord) describe(g gap) string {
	outcome, _ := o.outcome()
	original, isCopy := originalOf(g.stage)
	switch {
	case g.detail != "":
		return g.detail
	case isCopy:
		return fmt.Sprintf("Its records on %s number %d in the region and %d in the aggregate.", original, o.count(original), o.count(g.stage))
	case g.record != nil:
		return fmt.Sprintf("It was last on %s (partition %d, offset %d), no consumer has it ahead, and it has no result.",
			g.stage, g.record.partition, g.record.offset)
	case g.kind == chargedElsewhere:
		intent, _ := o.chargeElsewhere()
		return fmt.Sprintf("The provider has a payment for it on %s, which this pipeline did not make.", intent)
	case g.kind == lost && g.blind:
		return fmt.Sprintf("It is pending, and no topic holds it: records of its time were deleted from %s.", ordered)
	case g.kind == lost:
		return fmt.Sprintf("The order API accepted it, but it is not on %s.", ordered)
	case g.kind == paidWithoutCharge:
		return "It is paid, but the provider has no charge of ours for it."
	case g.kind == chargedWithoutOrder:
		return fmt.Sprintf("The provider charged %s, but there is no such order.", describeCharges(o.charges()))
	case g.missing == accepted:
		return fmt.Sprintf("Its result is %s, but the order API still says pending.", outcome)
	}
	return fmt.Sprintf("The order API says %s, but it has no result.", outcome)
}
