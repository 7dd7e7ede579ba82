package audit

import (
	"fmt"
	"slices"

	"example.com/payonce/internal/millis"
)

// The states of a letter and of its payment, as the dead-letter API spells them, and one for having none.
const (
	letterOpen     = "open"
	letterReplayed = "replayed"
	letterMissing  = "missing"
	untouched      = "untouched"
)

// A letter is what the dead-letter store has for an order that was last on the dead-letter topic.
// It is zero while the letter is open, or has not been asked about.
type letter struct {
	id       int64
	state    string
	payment  string // paid, failed or untouched, once it is discarded or settled
	step     int    // as in an event
	closedAt millis.Time
	checked  millis.Time // when the store said so
}

func (o *orderRecord) isDeadLetter() bool {
	last := o.furthest()
	return last != nil && last.stage == deadLettered
}

// letterGap is about an order that waits with no open letter, so that nobody sees it, or whose letter contradicts its result.
func (j *judge) letterGap(o *orderRecord) []gap {
	l := o.letter
	if j.letters == nil || l.state == "" || o.waitsInPhase() {
		return nil
	}
	last := o.furthest()
	g := gap{kind: lost, stage: lettered, since: max(last.at, l.closedAt, o.created), missing: completed, awaited: j.awaitsAnyConsumer(o)}
	if o.pendingAtAPI() {
		g.missing = accepted // it is read again first, in case its result was deleted unread
	}
	isReplay := func(e event) bool { return e.stage >= firstRetry && e.step > l.step }
	outcome, decidedBy := o.outcome()
	switch {
	case outcome != pending && (l.payment == paid || l.payment == failed) && l.payment != outcome:
		g.kind, g.since, g.missing = mismatched, max(g.since, decidedBy.at), completed
		g.detail = fmt.Sprintf("Its result is %s, but dead letter %d was closed as %s.", outcome, l.id, l.payment)
	case outcome != pending:
		return nil
	case !o.pendingAtAPI() && (l.payment == untouched || o.existedBy(max(o.prunedBefore, j.topics.BlindBefore[completed]))):
		return nil // no shop waits for it, or its result may be gone
	case l.state == letterMissing, l.state == letterReplayed && slices.ContainsFunc(o.events, isReplay):
		g.detail = fmt.Sprintf("It is on %s (partition %d, offset %d), but the dead-letter store has no open letter for it.",
			deadLettered, last.partition, last.offset)
	case l.state == letterReplayed:
		g.detail = fmt.Sprintf("Dead letter %d says that it was replayed, but nothing has reached %s.", l.id, firstRetry)
	case l.payment == untouched:
		g.detail = fmt.Sprintf("Dead letter %d was discarded without ending the payment, and the order is still pending.", l.id)
	default:
		g.detail = fmt.Sprintf("Dead letter %d was closed as %s, but the order has no result.", l.id, l.payment)
	}
	return []gap{g}
}

// awaitsAnyConsumer reports whether a consumer has yet to reach one of the order's records. The store's consumer counts
// as behind while its group does not exist, since it will then start from the oldest record.
func (j *judge) awaitsAnyConsumer(o *orderRecord) bool {
	_, joined := j.topics.Passed[deadLettered]
	return !joined || slices.ContainsFunc(o.events, func(e event) bool { return j.topics.awaitsConsumer(&e) })
}

// wasDropped reports whether an operator has discarded a record that stands for no payment, such as an invalid order.
func (j *judge) wasDropped(o *orderRecord) bool {
	return o.letter.payment == untouched && !o.pendingAtAPI() && !j.awaitsAnyConsumer(o)
}

// nextLetterLookUp is atOnce if a verdict waits for the store, inTurn while the letter is watched, and otherwise 0.
func (o *orderRecord) nextLetterLookUp() millis.Time {
	if !o.isDeadLetter() {
		return 0
	}
	i := slices.IndexFunc(o.suspicions, func(s suspicion) bool { return s.stage == lettered })
	outcome, decidedBy := o.outcome()
	switch l := o.letter; {
	case i >= 0 && l.checked < o.suspicions[i].raised:
		return atOnce
	case outcome == pending, l.state == "", l.payment != outcome && (l.payment == paid || l.payment == failed):
		return inTurn
	case l.checked < decidedBy.at:
		return atOnce
	}
	return 0
}
