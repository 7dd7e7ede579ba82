package audit

import "slices"

// An origin says who made an intent, as far as the intent shows. Its number is stored.
type origin int

const (
	// originOurs bears this deployment's name.
	originOurs origin = iota
	// originBare has the order's id and no other setting. The first release made
	// such intents, and so may a person.
	originBare
	// originOutside bears no deployment's name, and is not bare.
	originOutside
	// originOtherDeployment is no business of ours, and is never stored.
	originOtherDeployment
)

// madeElsewhere reports whether somebody other than the pipeline made an intent.
// A bare one is ours, unless the pipeline has made the order a named one, or had
// already given the order up as a dead letter.
func (d *dossier) madeElsewhere(o origin, created millis) bool {
	letter := d.first(deadLettered)
	return o == originOutside || o == originBare && (d.hasNamedIntent || letter != nil && created > letter.at)
}

// accounted reports whether a charge is the order's own: the pipeline made it, or
// a person resolved the order as paid by it. Once the result has expired from its
// topic, any charge of a paid order passes.
func (d *dossier) accounted(charge mark) bool {
	if !d.madeElsewhere(charge.origin, charge.intentCreated) {
		return true
	}
	outcome, decided := d.outcome()
	return outcome == paid && (decided.providerRef == "" || decided.providerRef == charge.intent)
}

func (d *dossier) hasOwnCharge() bool {
	return slices.ContainsFunc(d.marks, func(m mark) bool { return m.stage == charged && d.accounted(m) })
}

// chargeElsewhere returns an intent by which somebody else has taken the order's
// money, or is taking it, and its creation time. It leaves out a charge that is
// reported as a second charge, or as one of a failed order.
func (d *dossier) chargeElsewhere() (intent string, created millis) {
	outcome, decided := d.outcome()
	if outcome == pending || outcome == paid && d.count(charged) == 1 {
		for _, m := range d.marks {
			if m.stage == charged && !d.accounted(m) {
				return m.intent, m.intentCreated
			}
		}
	}
	for _, in := range d.intents {
		if in.processing && d.madeElsewhere(in.origin, in.created) && (decided == nil || decided.providerRef != in.id) {
			return in.id, in.created
		}
	}
	return "", 0
}
