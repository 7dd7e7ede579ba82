package audit

import (
	"slices"

	"example.com/payonce/internal/kafka"
)

// A stage is a place where an order can be seen. Its number is stored.
type stage int

const (
	accepted stage = iota
	ordered
	deadLettered
	completed
	charged
	orderCopied
	resultCopied
	firstRetry stage = 16 // and one more for each further retry topic
)

var stageNames = [...]string{
	"accepted", kafka.OrdersTopic, kafka.DeadLetterTopic, kafka.PaymentsTopic, "charged",
	"aggregate-orders", "aggregate-payments",
}

func (s stage) String() string {
	if s >= firstRetry {
		return kafka.RetryTopic(int(s - firstRetry))
	}
	return stageNames[s]
}

// isHop reports whether a record gets to s by failing, which it may do many times.
func (s stage) isHop() bool { return s == deadLettered || s >= firstRetry }

// copies pairs each mirrored stage with its copy in the aggregate cluster.
var copies = [...]struct{ original, copy stage }{{ordered, orderCopied}, {completed, resultCopied}}

// Statuses of an order, as its API spells them.
const (
	pending = "pending"
	paid    = "paid"
	failed  = "failed"
)

// maxPerStage keeps a dossier small however often its order is repeated.
const maxPerStage = 16

// A mark is one appearance of an order at a stage.
type mark struct {
	stage    stage
	at       millis
	amount   int64 // in ISO 4217 minor units
	currency string
	status   string // at accepted and in results

	intent        string // at charged, as are the next two
	origin        origin
	intentCreated millis
	providerRef   string // in results

	partition int32
	offset    int64
	step      int  // attempts and replays so far: it grows with every hop
	resent    bool // it was sent again from SQL, and so its steps start over

	timed bool // its delay is in a bucket
}

// An openIntent has not been charged, and still can be.
type openIntent struct {
	id      string
	newer   string // its neighbour in the provider's list, from which it is one item away
	created millis
	checked millis

	origin     origin
	processing bool // the money is on its way, or held
}

// A doubt is a gap that has outlasted the grace.
type doubt struct {
	kind      string
	stage     stage
	since     millis // as in the gap
	raised    millis
	confirmed bool
}

// A dossier is all that the audit knows of one order.
type dossier struct {
	id      string
	created millis // as the order itself says
	marks   []mark
	intents []openIntent
	// hasNamedIntent is set once an intent with our deployment's name was seen, in any state.
	hasNamedIntent bool

	statusChecked millis // when the order API was last asked for this order alone
	// prunedBefore is how far pruning had got when the dossier was opened. An
	// order from before then may have had a dossier already.
	prunedBefore millis
	unread       unread

	// What follows is the last verdict.
	doubts   []doubt
	findings []Finding
	place    string // the stage that it waits at, unjudged, or ""
	uncopied int    // its records that the aggregate lacks
}

// A sighting is what one source says of one order.
type sighting struct {
	orderID string
	created millis
	mark    mark // unless intent, unlisted or unread is set

	unread   unread     // it is of a record of which only the key could be read
	named    bool       // it is of an intent that bears our deployment's name
	intent   openIntent // one that is not charged
	canceled bool       // and never will be a charge of ours
	unlisted bool       // the order API no longer has the order
	asked    millis     // when the source was asked about this very order, if it was
}

// note adds a sighting, and returns the mark to count if it is a new one. The
// lists are read more than once, so what they repeat is not new. A topic is
// read once, so what it repeats is a duplicate.
func (d *dossier) note(s sighting) (m mark, isNew bool) {
	d.created = earliest(d.created, s.created)
	m = s.mark
	if s.named {
		d.hasNamedIntent = true
	}
	switch {
	case s.unread != allRead:
		d.unread = max(d.unread, s.unread)
		return m, false
	case s.intent.id != "":
		d.noteIntent(s)
		return m, false
	case m.stage == accepted:
		d.statusChecked = max(d.statusChecked, s.asked)
		if known := d.first(accepted); known != nil || s.unlisted {
			if known != nil && !s.unlisted && m.status != pending {
				known.status = m.status
			}
			return m, false
		}
	case m.stage == charged:
		if open := d.closeIntent(m.intent); open != nil {
			// The list does not say when. It was after we last saw the intent open.
			m.at = open.checked
			if result := d.first(completed); result != nil {
				m.at = max(m.at, result.at)
			}
		}
		if d.chargedOn(m.intent) || d.count(charged) == maxPerStage {
			return m, false
		}
	}
	d.keep(m)
	return m, true
}

func (d *dossier) keep(m mark) {
	if d.count(m.stage) == maxPerStage {
		if !m.stage.isHop() {
			return
		}
		oldest := slices.IndexFunc(d.marks, func(other mark) bool { return other.stage == m.stage })
		d.marks = slices.Delete(d.marks, oldest, oldest+1)
	}
	d.marks = append(d.marks, m)
}

func (d *dossier) noteIntent(s sighting) {
	i := slices.IndexFunc(d.intents, func(in openIntent) bool { return in.id == s.intent.id })
	switch {
	case s.canceled:
		d.closeIntent(s.intent.id)
	case i >= 0:
		d.intents[i].checked = max(d.intents[i].checked, s.asked)
		d.intents[i].origin, d.intents[i].processing = s.intent.origin, s.intent.processing
	case !d.chargedOn(s.intent.id) && len(d.intents) < 16*maxPerStage:
		d.intents = append(d.intents, s.intent)
	}
}

func (d *dossier) closeIntent(id string) *openIntent {
	for i, in := range d.intents {
		if in.id == id {
			d.intents = slices.Delete(d.intents, i, i+1)
			return &in
		}
	}
	return nil
}

func (d *dossier) chargedOn(intent string) bool {
	return slices.ContainsFunc(d.marks, func(m mark) bool { return m.intent == intent })
}

func (d *dossier) first(s stage) *mark {
	for i := range d.marks {
		if d.marks[i].stage == s {
			return &d.marks[i]
		}
	}
	return nil
}

func (d *dossier) count(s stage) (n int) {
	for i := range d.marks {
		if d.marks[i].stage == s {
			n++
		}
	}
	return n
}

// furthest is the order's latest record on its way to a result, or else its acceptance.
func (d *dossier) furthest() *mark {
	// An order that was sent again has started over. A dead letter stays one,
	// though: only a replay moves it on.
	last := d.highestStep(0)
	if times, at := d.resends(); times > 0 && last.stage != deadLettered {
		last = d.highestStep(at)
	}
	if last == nil {
		return d.first(accepted)
	}
	return last
}

// highestStep is the last of the records from a time on. Steps decide, since
// topics are read in no particular order.
func (d *dossier) highestStep(from millis) (last *mark) {
	for i := range d.marks {
		m := &d.marks[i]
		if (m.stage == ordered || m.stage.isHop()) && m.at >= from && (last == nil || m.step > last.step || m.step == last.step && m.at > last.at) {
			last = m
		}
	}
	return last
}

// resends says how often the order was sent again from SQL, and when last.
func (d *dossier) resends() (times int, last millis) {
	for _, m := range d.marks {
		if m.resent {
			times, last = times+1, max(last, m.at)
		}
	}
	return times, last
}

// lifetime is the first and the last time that is known of the order.
func (d *dossier) lifetime() (first, last millis) {
	first = d.created
	for i := range d.marks {
		first, last = earliest(first, d.marks[i].at), max(last, d.marks[i].at)
	}
	return first, last
}

// outcome is paid or failed, by the result or else by the order API, with the
// mark that says so.
func (d *dossier) outcome() (string, *mark) {
	for _, s := range [...]stage{completed, accepted} {
		if m := d.first(s); m != nil && m.status != pending {
			return m.status, m
		}
	}
	return pending, nil
}

// intentsChecked is when the least recently read of its open intents was read, or 0.
func (d *dossier) intentsChecked() (checked millis) {
	for _, in := range d.intents {
		checked = earliest(checked, in.checked)
	}
	return checked
}
