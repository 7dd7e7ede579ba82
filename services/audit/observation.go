package audit

import (
	"slices"
	"strings"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
	"example.com/payonce/schemas"
)

// An observation is what one source says of one order.
type observation struct {
	orderID   string
	created   millis.Time
	reference string
	event     event // unless intent, unlisted or unread is set

	unread   unread      // why only the record's key could be read
	named    bool        // the intent bears our deployment's name
	intent   openIntent  // set for an intent that is not charged
	canceled bool        // that intent is cancelled, or has become another deployment's
	unlisted bool        // the order API no longer has the order
	recalled bool        // the order API has it, and the audit had pruned it
	asked    millis.Time // when the order was looked up, if this comes from a look-up

	phase    schemas.Phase // at accepted, as is the next
	refunded int64
	update   *schemas.PaymentEvent // at updated
	letter   letter                // at lettered
	refund   *providerRefund       // at refunded; nil ends a look-up

	// lostThrough says that Kafka has lost this stage's records up to that time, so one of them may come again.
	lostThrough millis.Time
}

// observe adds an observation, and returns its event if that is new and should be counted.
// The order API and the provider are read more than once, so their repeats are not new.
// A topic is read only once, so a repeat there is a real duplicate, and counts, unless Kafka has lost the first.
func (o *orderRecord) observe(obs observation) (e event, isNew bool) {
	o.created = millis.Earliest(o.created, obs.created)
	o.addClaim(obs.reference)
	e = obs.event
	if obs.named {
		o.hasNamedIntent = true
	}
	switch {
	case obs.unread != allRead:
		o.unread = max(o.unread, obs.unread)
		return e, false
	case obs.intent.id != "":
		o.observeIntent(obs)
		return e, false
	case e.stage == updated:
		o.observeEvent(obs.update, e.at)
		return e, false
	case e.stage == lettered:
		o.letter = obs.letter
		return e, false
	case e.stage == deadLettered:
		o.letter = letter{} // this record may get a new one
	case e.stage == refunded:
		if o.listed = max(o.listed, obs.asked); obs.refund != nil {
			o.observeRefund(*obs.refund, e.at)
		}
		return e, false
	case e.stage == accepted:
		if o.statusChecked = max(o.statusChecked, obs.asked); !obs.unlisted {
			o.observeOrder(obs)
		}
		if known := o.first(accepted); known != nil || obs.unlisted {
			if known != nil && !obs.unlisted && e.status != pending {
				known.status, known.captured, known.providerRef = e.status, e.captured, e.providerRef
			}
			return e, false
		}
		if obs.recalled {
			o.restore(e)
			return e, false
		}
	case e.stage == ordered, e.stage == completed:
		if lost := o.first(e.stage); lost != nil && lost.at <= obs.lostThrough && lost.status == e.status && lost.amount == e.amount && lost.currency == e.currency {
			lost.at, lost.partition, lost.offset = e.at, e.partition, e.offset
			return e, false
		}
	case e.stage == charged:
		if open := o.closeIntent(e.intent); open != nil {
			// A provider does not say when it charged. It was after we last saw the intent open.
			e.at = open.checked
			if result := o.first(completed); result != nil {
				e.at = max(e.at, result.at)
			}
		}
		if o.chargedOn(e.intent) || o.count(charged) >= maxCharges {
			return e, false
		}
	}
	o.addEvent(e)
	return e, true
}

func (o *orderRecord) addEvent(e event) {
	if e.stage != charged && o.count(e.stage) == maxPerStage {
		if !e.stage.isHop() {
			return
		}
		oldest := slices.IndexFunc(o.events, func(other event) bool { return other.stage == e.stage })
		o.events = slices.Delete(o.events, oldest, oldest+1)
	}
	o.events = append(o.events, e)
}

func (o *orderRecord) observeIntent(obs observation) {
	i := slices.IndexFunc(o.intents, func(in openIntent) bool { return in.id == obs.intent.id })
	switch {
	case obs.canceled:
		o.closeIntent(obs.intent.id)
	case i >= 0:
		o.intents[i].checked = max(o.intents[i].checked, obs.asked)
		o.intents[i].origin, o.intents[i].processing, o.intents[i].waiting = obs.intent.origin, obs.intent.processing, obs.intent.waiting
	case !o.chargedOn(obs.intent.id) && len(o.intents) < 16*maxPerStage:
		o.intents = append(o.intents, obs.intent)
	}
}

func (o *orderRecord) closeIntent(id string) *openIntent {
	for i, in := range o.intents {
		if in.id == id {
			o.intents = slices.Delete(o.intents, i, i+1)
			return &in
		}
	}
	return nil
}

const maxIDBytes = 255

// usableID reports whether an id can name an order. The pipeline refuses the others too.
func usableID(id string) bool {
	return strings.TrimSpace(id) != "" && text.Check(id, maxIDBytes) == nil
}

func currencyCode(s string) string { return text.Clean(strings.ToUpper(strings.TrimSpace(s)), 16) }
