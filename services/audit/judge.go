package audit

import (
	"slices"
	"time"
)

// slowestRecheck bounds the pause between two looks at something that stays open.
const slowestRecheck = millis(time.Hour / time.Millisecond)

// A judge turns dossiers into verdicts. It does no I/O and reads no clock.
//
// A gap becomes a finding in two steps. It is doubted once every source has been
// read through the end of its grace. It is confirmed once every source has been
// read through a later time still, so the order in which they were read, and
// the moment at which a stalled pipeline resumed, cannot matter.
type judge struct {
	now      millis
	horizon  millis // every regional source has been read through this time
	until    millis // if set, a grace that ends later is of no interest
	grace    millis
	confirm  millis // from doubt to finding
	sweepLag millis

	delays    map[stage]millis // of the retry topics
	topics    progress         // of the region's topics
	aggregate *progress        // nil without one
}

// An agenda says when an order next needs each kind of work; 0 is never.
type agenda struct {
	judge, askOrders, askProvider millis
	uncopied                      millis // its oldest record that the aggregate lacks
	closed                        millis // its last event, once it may be pruned
}

// rule replaces the dossier's verdict.
func (j *judge) rule(d *dossier) (next agenda) {
	findings, earlier := d.contradictions(), d.doubts
	d.doubts, d.place, d.uncopied = nil, "", 0
	if last := d.furthest(); last != nil && d.first(completed) == nil {
		d.place = last.stage.String()
	}

	open := false
	var unprovable *Finding
	for _, g := range d.gaps(j.aggregate != nil) {
		q := doubt{kind: g.kind, stage: g.stage, since: g.since}
		if i := slices.IndexFunc(earlier, q.same); i >= 0 {
			q = earlier[i]
		}
		original, isCopy := originalOf(g.stage)
		// A finding stays one, whatever is deleted afterwards.
		proven := slices.ContainsFunc(d.findings, func(f Finding) bool { return f.Kind == g.kind && f.Stage == g.stage.String() })
		if g.blind = j.blindTo(d, g); g.blind && !proven && (isCopy || d.expired(g)) {
			if !isCopy {
				d.place = ""
			}
			continue
		}
		next.judge = earliest(next.judge, j.advance(d, g, &q))
		if q.raised != 0 {
			d.doubts = append(d.doubts, q)
		}
		switch {
		case !q.confirmed:
			open = true
		case !proven && d.mayHaveUnread(g):
			unprovable = &Finding{Kind: unjudged, Stage: g.stage.String(), Detail: d.describe(g) + " " + unreadDetail}
		case g.blind && !proven && !j.provable(d, g):
			unprovable = &Finding{Kind: unjudged, Stage: g.stage.String(), Detail: d.describe(g) + " The records that would explain it may have been deleted or pruned."}
		default:
			findings = append(findings, Finding{Kind: g.kind, Stage: g.stage.String(), Detail: d.describe(g)})
			if g.kind == lost && !isCopy {
				d.place = ""
			}
		}
		switch {
		case d.needsStatus(g):
			next.askOrders = earliest(next.askOrders, j.nextLook(g.since, d.statusChecked, q.raised))
		case g.missing == charged && len(d.intents) > 0:
			next.askProvider = j.nextLook(g.since, d.intentsChecked(), max(g.since, q.raised))
		case isCopy && g.kind == lost && !q.confirmed:
			d.uncopied += d.count(original) - d.count(g.stage)
			next.uncopied = earliest(next.uncopied, g.since)
		}
	}
	for _, in := range d.intents {
		next.askProvider = earliest(next.askProvider, j.nextLook(in.created, in.checked, 0))
	}

	if unprovable == nil && d.unread == schemaWithheld && len(d.marks) == 0 {
		unprovable = &Finding{Kind: unjudged, Stage: ordered.String(), Detail: unreadDetail}
	}
	done := !open && len(findings) == 0 && len(d.intents) == 0
	if unprovable != nil {
		d.place, findings = unjudged, append(findings, *unprovable)
	}
	j.file(d, findings)
	switch {
	case done && d.place == "":
		if _, next.closed = d.lifetime(); next.closed == 0 {
			next.closed = j.now
		}
	case done && d.place == unjudged && !d.pendingAtAPI():
		// Nothing more will be learned. It stays in view for the retention.
		next.closed = at(d.findings[0].FoundAt)
	}
	return next
}

// needsStatus reports whether only the order API can close the gap.
func (d *dossier) needsStatus(g gap) bool {
	return g.missing == accepted || g.blind && d.pendingAtAPI()
}

func (q doubt) same(other doubt) bool {
	return q.kind == other.kind && q.stage == other.stage && q.since == other.since
}

// advance takes a gap one step towards a finding if its time has come, and
// returns the horizon at which to look again.
func (j *judge) advance(d *dossier, g gap, q *doubt) (again millis) {
	if q.confirmed {
		return 0
	}
	due, horizon, away := g.since+j.delays[g.stage]+j.grace, j.horizon, false
	if _, isCopy := originalOf(g.stage); isCopy {
		// The grace runs only while the aggregate can be read.
		due, horizon = max(due, j.aggregate.ReadableSince+j.grace), min(horizon, j.aggregate.Through)
		away = j.aggregate.Error != ""
	}
	// A one-off check cannot wait to see whether a deleted record was only late.
	if g.urgent || j.until != 0 && g.blind && g.kind == lost && g.record == nil {
		due = g.since
	}
	// Backing off keeps a long backlog from being judged over and over.
	later := j.now + min(max(j.confirm, (j.now-g.since)/4), slowestRecheck)
	if j.until != 0 {
		later = j.now + j.confirm // the next check must not pass it over
	}

	switch {
	case j.horizon < j.until && j.until < due && g.since <= j.until:
		q.raised = 0
		return j.until // by then it is known what was deleted
	case j.horizon < due && !away:
		q.raised = 0
		return due
	case away, horizon < due, j.until != 0 && j.until < due, g.record != nil && j.topics.holds(g.record):
		q.raised = 0
		return later
	case g.urgent:
		q.raised = j.now
	case q.raised == 0:
		q.raised = j.now
		return j.now + j.confirm
	case j.horizon < q.raised+j.confirm:
		return q.raised + j.confirm
	case horizon < q.raised+j.confirm:
		return j.now + j.confirm
	case d.needsStatus(g) && d.statusChecked < q.raised,
		g.missing == charged && len(d.intents) > 0 && d.intentsChecked() < q.raised:
		return 0 // the source's answer brings the dossier back
	}
	q.confirmed = true
	return 0
}

// nextLook is when to ask a source again about something that has been open
// since a time: at once if it was last checked before wanted, and otherwise
// when its age has doubled. The first look leaves the sweep time to get there.
func (j *judge) nextLook(since, checked, wanted millis) millis {
	if checked < wanted {
		return wanted
	}
	from := max(since, checked)
	return from + min(max(from-since, 2*j.sweepLag), slowestRecheck)
}

// file replaces the dossier's findings. One that stays keeps its time.
func (j *judge) file(d *dossier, findings []Finding) {
	for i := range findings {
		f := &findings[i]
		f.OrderID, f.FoundAt = d.id, j.now.time()
		for _, old := range d.findings {
			if old.Kind == f.Kind && old.Stage == f.Stage {
				f.FoundAt = old.FoundAt
			}
		}
	}
	d.findings = findings
}
