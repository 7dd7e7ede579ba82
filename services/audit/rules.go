package audit

import (
	"fmt"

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
)

var kinds = []string{lost, duplicated, mismatched, chargedWithoutOrder, paidWithoutCharge, failedButCharged, chargedElsewhere}

// contradictions are findings that rest only on what was seen. Nothing that is
// still unread could excuse them, so they are reported at once.
func (d *dossier) contradictions() (found []Finding) {
	add := func(kind string, s stage, format string, args ...any) {
		found = append(found, Finding{Kind: kind, Stage: s.String(), Detail: fmt.Sprintf(format, args...)})
	}
	if n := d.count(ordered); n > 1 {
		add(duplicated, ordered, "It is on %s %d times.", ordered, n)
	} else if m := d.repeatedHop(); m != nil {
		add(duplicated, m.stage, "One failure of it is on %s more than once.", m.stage)
	}
	if n := d.count(completed); n > 1 {
		add(duplicated, completed, "It has %d results.", n)
	}
	if n := d.count(charged); n > 1 {
		add(duplicated, charged, "The provider charged it %d times.", n)
	}
	if was, is := d.changedAmount(); is != nil {
		add(mismatched, is.stage, "It is for %s at %s, but for %s at %s.",
			money.Format(was.amount, was.currency), was.stage, money.Format(is.amount, is.currency), is.stage)
	}

	outcome, _ := d.outcome()
	if order := d.first(accepted); order != nil && order.status != pending && order.status != outcome {
		add(mismatched, accepted, "Its result is %s, but the order API says %s.", outcome, order.status)
	}
	if charge := d.first(charged); charge != nil && outcome == failed {
		add(failedButCharged, charged, "It failed, but the provider charged %s on %s.", money.Format(charge.amount, charge.currency), charge.intent)
	}
	return found
}

// repeatedHop allows each step once, and once more each time the order was sent again.
func (d *dossier) repeatedHop() *mark {
	resends, _ := d.resends()
	for i, m := range d.marks {
		if !m.stage.isHop() || m.resent {
			continue
		}
		earlier := 0
		for _, o := range d.marks[:i] {
			if o.stage == m.stage && o.step == m.step && !o.resent {
				earlier++
			}
		}
		if earlier > resends {
			return &d.marks[i]
		}
	}
	return nil
}

// changedAmount returns the order's first mark and the first to differ from it.
// Later stages inherit a change, which is still one change.
func (d *dossier) changedAmount() (was, is *mark) {
	for i := range d.marks {
		if m := &d.marks[i]; was == nil || m.precedes(was) {
			was = m
		}
	}
	for i := range d.marks {
		if m := &d.marks[i]; (m.amount != was.amount || m.currency != was.currency) && (is == nil || m.precedes(is)) {
			is = m
		}
	}
	return was, is
}

// precedes orders marks as the pipeline does.
func (m *mark) precedes(other *mark) bool {
	if m.stage.isHop() && other.stage.isHop() {
		return m.step < other.step
	}
	return m.stage.rank() < other.stage.rank()
}

func (s stage) rank() stage {
	if s.isHop() {
		return deadLettered
	}
	return s
}

// A gap is an event that should follow and has not been seen. Nearly all close
// within moments; the judge decides when one has become a finding.
type gap struct {
	kind  string
	stage stage
	since millis
	// missing is the stage at which the event should appear.
	missing stage
	// record, if set, is one that its consumer may simply not have got to.
	record *mark
	// urgent is set when waiting cannot close the gap, so it needs no grace.
	urgent bool
	// blind is set when the event may have been deleted unread.
	blind bool
}

func (d *dossier) gaps(mirrored bool) (gaps []gap) {
	last, order, result, charge := d.furthest(), d.first(accepted), d.first(completed), d.first(charged)
	outcome, decided := d.outcome()

	switch {
	case result == nil && decided != nil:
		gaps = append(gaps, gap{kind: mismatched, stage: completed, since: last.at, missing: completed})
	case last != nil && last.stage == accepted:
		gaps = append(gaps, gap{kind: lost, stage: accepted, since: order.at, missing: ordered})
	case result == nil && last != nil && last.stage != deadLettered:
		gaps = append(gaps, gap{kind: lost, stage: last.stage, since: last.at, missing: completed, record: last})
	}
	if result != nil && order != nil && order.status == pending {
		gaps = append(gaps, gap{kind: mismatched, stage: accepted, since: result.at, missing: accepted})
	}
	if outcome == paid && !d.hasOwnCharge() {
		gaps = append(gaps, gap{kind: paidWithoutCharge, stage: decided.stage, since: decided.at, missing: charged})
	}
	// A result is no sign of an order: the pipeline writes one for whatever it charges.
	if charge != nil && last == nil {
		gaps = append(gaps, gap{kind: chargedWithoutOrder, stage: charged, since: charge.at, missing: ordered})
	}
	// What is missing here is a person's word, which comes as a result. A dead letter gets none by itself.
	if intent, created := d.chargeElsewhere(); intent != "" && last != nil {
		gaps = append(gaps, gap{kind: chargedElsewhere, stage: charged, since: created, missing: completed, urgent: last.stage == deadLettered})
	}
	if !mirrored {
		return gaps
	}
	for _, pair := range copies {
		switch originals, copied := d.count(pair.original), d.count(pair.copy); {
		case copied < originals:
			gaps = append(gaps, gap{kind: lost, stage: pair.copy, since: d.newest(pair.original), missing: pair.copy})
		case copied > max(originals, 1):
			gaps = append(gaps, gap{kind: duplicated, stage: pair.copy, since: d.newest(pair.copy), missing: pair.original})
		}
	}
	return gaps
}

func (d *dossier) newest(s stage) (t millis) {
	for _, m := range d.marks {
		if m.stage == s {
			t = max(t, m.at)
		}
	}
	return t
}

// originalOf is the regional stage of which s is the copy, if it is one.
func originalOf(s stage) (stage, bool) {
	for _, pair := range copies {
		if pair.copy == s {
			return pair.original, true
		}
	}
	return s, false
}

// describe puts a gap into a sentence.
func (d *dossier) describe(g gap) string {
	outcome, _ := d.outcome()
	original, isCopy := originalOf(g.stage)
	switch {
	case isCopy:
		return fmt.Sprintf("Its records on %s number %d in the region and %d in the aggregate.", original, d.count(original), d.count(g.stage))
	case g.record != nil:
		return fmt.Sprintf("It was last on %s (partition %d, offset %d), no consumer has it ahead, and it has no result.",
			g.stage, g.record.partition, g.record.offset)
	case g.kind == chargedElsewhere:
		intent, _ := d.chargeElsewhere()
		return fmt.Sprintf("The provider has a payment for it on %s, which this pipeline did not make.", intent)
	case g.kind == lost && g.blind:
		return fmt.Sprintf("It is pending, and no topic holds it: records of its time were deleted from %s.", ordered)
	case g.kind == lost:
		return fmt.Sprintf("The order API accepted it, but it is not on %s.", ordered)
	case g.kind == paidWithoutCharge:
		return "It is paid, but the provider has no charge of ours for it."
	case g.kind == chargedWithoutOrder:
		charge := d.first(charged)
		return fmt.Sprintf("The provider charged %s on %s, but there is no such order.", money.Format(charge.amount, charge.currency), charge.intent)
	case g.missing == accepted:
		return fmt.Sprintf("Its result is %s, but the order API still says pending.", outcome)
	}
	return fmt.Sprintf("The order API says %s, but it has no result.", outcome)
}
