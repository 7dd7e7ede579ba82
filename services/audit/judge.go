package audit

import (
	"slices"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/schemas"
)

// maxLookUpPause bounds the pause between two looks at something that stays open.
const maxLookUpPause = time.Hour

// A judge decides what is wrong with an order, if anything. It does no I/O and reads no clock.
//
// A gap becomes a finding in two steps. It is suspected once every source has been read
// through the end of its grace. That alone could mislead: sources are read at different
// moments, and a stalled pipeline may have moved the order between two readings. So it is
// confirmed only if it is still there when every source has been read again, confirmAfter later.
type judge struct {
	now          millis.Time
	watermark    millis.Time // every regional source has been read through this time
	heldAt       millis.Time // when orders last waited for an upgrade
	horizon      millis.Time // the pipeline may have pruned the orders from before this time
	checkStart   millis.Time // when a one-off check began; it ignores a grace that ends later
	grace        time.Duration
	confirmAfter time.Duration // from suspicion to finding
	sweepLag     time.Duration
	listsRefunds bool // the provider's adapter can

	delays    map[stage]time.Duration // of the retry topics
	topics    progress                // of the region's topics
	letters   *progress               // nil unless the dead-letter store is read
	aggregate *progress               // nil without one
}

// A schedule says when an order next needs each kind of work; 0 is never.
type schedule struct {
	judge, askOrders, askProvider millis.Time
	askLetters                    millis.Time // atOnce or inTurn
	uncopied                      millis.Time // its oldest record that the aggregate lacks
	closed                        millis.Time // its last event, once it may be pruned
}

// evaluate replaces the order's verdict, and says when the order next needs work.
func (j *judge) evaluate(o *orderRecord) (next schedule) {
	if o.isForeign() {
		return j.setAside(o)
	}
	if !o.isDeadLetter() {
		o.letter = letter{}
	}
	findings, earlier := o.contradictions(), o.suspicions
	o.suspicions, o.waitingAt, o.uncopied, o.listAt = nil, j.waitingAt(o), 0, j.nextExtraRefundLookUp(o)

	open := false
	var unprovable *Finding
	for _, g := range slices.Concat(o.gaps(j.aggregate != nil), j.referenceGap(o), j.operationGaps(o), j.letterGap(o)) {
		s := suspicion{kind: g.kind, stage: g.stage, since: g.since}
		if i := slices.IndexFunc(earlier, s.same); i >= 0 {
			s = earlier[i]
		}
		original, isCopy := originalOf(g.stage)
		// A gap that is already a finding stays one, even if records are deleted afterwards.
		proven := slices.ContainsFunc(o.findings, func(f Finding) bool { return f.Kind == g.kind && f.Stage == g.stage.String() })
		if g.blind = j.blindTo(o, g); g.blind && !proven && (isCopy || o.expired(g) || j.prunedByPipeline(o)) {
			if !isCopy {
				o.waitingAt = ""
			}
			continue
		}
		s.confirmed = s.confirmed || proven && g.stage == referenced // an earlier release stored no suspicion of it
		next.judge = millis.Earliest(millis.Earliest(next.judge, g.growsAt), j.advance(o, g, &s))
		if s.raised != 0 {
			o.suspicions = append(o.suspicions, s)
		}
		switch {
		case !s.confirmed:
			open = true
		case !proven && o.mayHaveUnread(g):
			unprovable = &Finding{Kind: unjudged, Stage: g.stage.String(), Detail: o.describe(g) + " " + unreadDetail}
		case g.blind && !proven && !j.provable(o, g):
			unprovable = &Finding{Kind: unjudged, Stage: g.stage.String(), Detail: o.describe(g) + " The records that would explain it may have been deleted or pruned."}
		default:
			findings = append(findings, Finding{Kind: g.kind, Stage: g.stage.String(), Detail: o.describe(g)})
			if g.kind == lost && !isCopy {
				o.waitingAt = ""
			}
		}
		if g.needsRefunds {
			o.listAt = millis.Earliest(o.listAt, j.nextLookUp(g.since, o.listed, s.raised))
		}
		switch {
		case o.needsStatus(g):
			next.askOrders = millis.Earliest(next.askOrders, j.nextLookUp(g.since, o.statusChecked, s.raised))
		case g.missing == charged && len(o.intents) > 0:
			next.askProvider = millis.Earliest(next.askProvider, j.nextLookUp(g.since, o.intentsChecked(), max(g.since, s.raised)))
		case isCopy && g.kind == lost && !s.confirmed:
			o.uncopied += o.count(original) - o.count(g.stage)
			next.uncopied = millis.Earliest(next.uncopied, g.since)
		}
	}
	next.askProvider, next.askLetters = millis.Earliest(next.askProvider, o.listAt), o.nextLetterLookUp()
	for _, in := range o.intents {
		if in.waiting != "" && o.waitsInPhase() && !o.madeElsewhere(in.origin, in.created) {
			continue // it may wait for days, and is read again when the order has its result
		}
		if result := o.first(completed); result != nil && in.checked < result.at {
			next.askProvider = atOnce // the result should have closed it
		}
		next.askProvider = millis.Earliest(next.askProvider, j.nextLookUp(in.created, in.checked, 0))
	}

	if unprovable == nil && o.unread == schemaWithheld && len(o.events) == 0 {
		unprovable = &Finding{Kind: unjudged, Stage: ordered.String(), Detail: unreadDetail}
	}
	done := !open && len(findings) == 0 && len(o.intents) == 0
	if unprovable != nil {
		o.waitingAt, findings = unjudged, append(findings, *unprovable)
	}
	j.replaceFindings(o, findings)
	switch {
	case done && o.waitingAt == "":
		_, last := o.lifetime()
		if next.closed = max(last, o.lastChange()); next.closed == 0 {
			next.closed = j.now
		}
	case done && o.waitingAt == unjudged && !o.pendingAtAPI():
		// Nothing more will be learned. It stays in view for the retention.
		next.closed = millis.Of(o.findings[0].FoundAt)
	}
	return next
}

// waitingAt is the stage or the phase at which an order without a result waits, or "".
func (j *judge) waitingAt(o *orderRecord) string {
	switch last := o.furthest(); {
	case last == nil, o.first(completed) != nil, j.prunedByPipeline(o) && o.letter.state != letterOpen:
		return ""
	case o.waitsInPhase():
		return string(o.phase)
	case j.wasDropped(o):
		return ""
	case last.stage == accepted && o.created > max(last.at, j.now):
		return string(schemas.PhaseScheduled)
	default:
		return last.stage.String()
	}
}

// needsStatus reports whether only the order API can close the gap.
func (o *orderRecord) needsStatus(g gap) bool {
	return g.missing == accepted || g.blind && o.pendingAtAPI()
}

func (s suspicion) same(other suspicion) bool {
	return s.kind == other.kind && s.stage == other.stage && s.since == other.since
}

// advance takes a gap one step towards a finding if its time has come, and
// returns the watermark at which to look again.
func (j *judge) advance(o *orderRecord, g gap, s *suspicion) (again millis.Time) {
	if s.confirmed {
		return 0
	}
	due, watermark, away := g.since.Add(j.delays[g.stage]+j.grace+g.patience), j.watermark, false
	if _, isCopy := originalOf(g.stage); isCopy {
		// The grace runs only while the aggregate can be read.
		due, watermark = max(due, j.aggregate.ReadableSince.Add(j.grace)), min(watermark, j.aggregate.Through)
		away = j.aggregate.Error != ""
	}
	if g.stage == lettered { // likewise, which gives a store that is back time to send its replays
		due, away = max(due, j.letters.ReadableSince.Add(j.grace)), j.letters.Error != ""
	}
	if g.stage == accepted && g.missing == ordered {
		due = max(due, j.heldAt.Add(j.grace))
	}
	// A one-off check cannot wait to see whether a deleted record was only late.
	if g.urgent || j.checkStart != 0 && g.blind && g.kind == lost && g.record == nil {
		due = g.since
	}
	// Backing off keeps a long backlog from being judged over and over.
	later := j.now.Add(min(max(j.confirmAfter, j.now.Sub(g.since)/4), maxLookUpPause))
	if j.checkStart != 0 {
		later = j.now.Add(j.confirmAfter) // no backoff, or the next one-off check on this database could skip the order
	}

	switch {
	case j.watermark < j.checkStart && j.checkStart < due && g.since <= j.checkStart:
		s.raised = 0
		return j.checkStart // once the check has read that far, it knows whether records were deleted
	case j.watermark < due && !away:
		s.raised = 0
		return due
	case away, watermark < due, j.checkStart != 0 && j.checkStart < due, g.awaited, g.record != nil && j.topics.awaitsConsumer(g.record):
		s.raised = 0
		return later
	case g.urgent:
		s.raised = j.now
	case s.raised == 0:
		s.raised = j.now
		return j.now.Add(j.confirmAfter)
	case j.watermark < s.raised.Add(j.confirmAfter):
		return s.raised.Add(j.confirmAfter)
	case watermark < s.raised.Add(j.confirmAfter):
		return j.now.Add(j.confirmAfter)
	case o.needsStatus(g) && o.statusChecked < s.raised,
		g.needsRefunds && o.listed < s.raised,
		g.stage == lettered && o.letter.checked < s.raised,
		g.missing == charged && len(o.intents) > 0 && o.intentsChecked() < s.raised:
		return 0 // a look-up is due, and its answer has the order judged again
	}
	s.confirmed = true
	return 0
}

// nextLookUp is when to ask a source again about something that has been open since a time.
// If the last answer is older than wanted, that is at once. Otherwise it is when its age has
// doubled (exponential backoff), but not before the sweep has had its chance to read it.
func (j *judge) nextLookUp(since, checked, wanted millis.Time) millis.Time {
	if checked < wanted {
		return atOnce
	}
	from := max(since, checked)
	return from.Add(min(max(from.Sub(since), 2*j.sweepLag), maxLookUpPause))
}

// replaceFindings sets the order's findings. One that it had before keeps its FoundAt.
func (j *judge) replaceFindings(o *orderRecord, findings []Finding) {
	for i := range findings {
		f := &findings[i]
		f.FoundAt = j.now.Time()
		for _, old := range o.findings {
			if old.Kind == f.Kind && old.Stage == f.Stage {
				f.FoundAt = old.FoundAt
			}
		}
	}
	o.findings = findings
}
