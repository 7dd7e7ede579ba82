package audit

import (
	"errors"

	"example.com/payonce/schemas"
)

// unjudged is the place of an order whose fate cannot be told, since its missing
// events may have been deleted before the audit read them, or be among those that
// it could not decode. It is also the kind under which such an order is filed beside
// the findings, so that it can be named.
const unjudged = "unjudged"

// blindTo reports whether the event that g misses may have come and gone unseen.
func (j *judge) blindTo(d *dossier, g gap) bool {
	before := max(d.prunedBefore, j.topics.BlindBefore[g.missing])
	if _, isCopy := originalOf(g.missing); isCopy {
		before = max(before, j.aggregate.BlindBefore[g.missing])
	}
	if g.record != nil {
		for s, t := range j.topics.BlindBefore {
			if s.isHop() {
				before = max(before, t)
			}
		}
	}
	return d.began(before)
}

// began reports whether the order existed by a time, which may be 0 for never.
func (d *dossier) began(by millis) bool {
	first, _ := d.lifetime()
	return by != 0 && first <= by
}

// expired reports whether a blind gap is only the ordinary expiry of a finished
// order's records. Its status is still compared with the provider's charges.
func (d *dossier) expired(g gap) bool {
	outcome, _ := d.outcome()
	return outcome != pending && g.kind != chargedElsewhere && (g.missing == ordered || g.missing == completed)
}

// provable reports whether a blind gap is a finding all the same. The order API
// outlives the topics: an order that is pending there has not finished unseen.
// It may still be waiting as a dead letter, if that record is gone too.
func (j *judge) provable(d *dossier, g gap) bool {
	return d.pendingAtAPI() && (g.kind != lost || !d.began(j.topics.BlindBefore[deadLettered]))
}

func (d *dossier) pendingAtAPI() bool {
	order := d.first(accepted)
	return order != nil && order.status == pending
}

// unread says why a record with an order's key could not be decoded, although it may be
// good. The audit reads a topic once, so it does not come back to it. The number is stored.
type unread int

const (
	allRead        unread = iota
	schemaUnknown         // the record is most likely junk, but the registry may only have been behind
	schemaWithheld        // the registry would not say
)

const unreadDetail = "The registry did not give the audit the schema of a record with its key."

func unreadSighting(key string, err error) sighting {
	if errors.Is(err, schemas.ErrUndecodable) {
		return sighting{orderID: key, unread: schemaUnknown}
	}
	return sighting{orderID: key, unread: schemaWithheld}
}

// mayHaveUnread reports whether the event that g misses may be in a record that could not be decoded.
func (d *dossier) mayHaveUnread(g gap) bool {
	return d.unread != allRead && g.missing != accepted && g.missing != charged && g.kind != chargedElsewhere
}
