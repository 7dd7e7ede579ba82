package audit

import (
	"slices"

	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
)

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

func originOf(in provider.Intent, deployment string) origin {
	switch {
	case in.Deployment == deployment:
		return originOurs
	case in.Deployment != "":
		return originOtherDeployment
	case in.Bare:
		return originBare
	}
	return originOutside
}

// madeElsewhere reports whether somebody other than the pipeline made an intent.
// A bare one counts as ours, with two exceptions: the order also has an intent with our
// name, or it was already a dead letter when the bare one was made.
func (o *orderRecord) madeElsewhere(by origin, created millis.Time) bool {
	if by != originBare {
		return by == originOutside
	}
	letter := o.first(deadLettered)
	return o.hasNamedIntent || letter != nil && created > letter.at
}

// isOwnCharge reports whether a charge is the order's own: the pipeline made it, or
// a person resolved the order as paid by it. If nothing names the charge that
// paid, as when an earlier release read the order and its result has expired, any charge passes.
func (o *orderRecord) isOwnCharge(charge event) bool {
	if !o.madeElsewhere(charge.origin, charge.intentCreated) {
		return true
	}
	outcome, decidedBy := o.outcome()
	return outcome == paid && (decidedBy.providerRef == "" || decidedBy.providerRef == charge.intent)
}

func (o *orderRecord) hasOwnCharge() bool {
	return slices.ContainsFunc(o.events, func(e event) bool { return e.stage == charged && o.isOwnCharge(e) })
}

// chargeElsewhere returns an intent by which somebody else has taken the order's
// money, or is taking it, and its creation time. It leaves out a charge that is
// reported as a second charge, or as one of a failed order.
func (o *orderRecord) chargeElsewhere() (intent string, created millis.Time) {
	outcome, decidedBy := o.outcome()
	if outcome == pending || outcome == paid && o.count(charged) == 1 {
		for _, e := range o.events {
			if e.stage == charged && !o.isOwnCharge(e) {
				return e.intent, e.intentCreated
			}
		}
	}
	for _, in := range o.intents {
		if in.processing && o.madeElsewhere(in.origin, in.created) && (decidedBy == nil || decidedBy.providerRef != in.id) {
			return in.id, in.created
		}
	}
	return "", 0
}
