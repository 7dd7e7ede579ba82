package audit

import (
	"errors"
	"slices"

	"example.com/payonce/internal/millis"
	"example.com/payonce/schemas"
)

// An order is unjudged when the audit cannot tell its fate: its missing events may have been
// deleted before they were read, or be among the records that could not be decoded. It is
// stored like a finding of this kind, so that the report can name it.
const unjudged = "unjudged"

// blindTo reports whether the event that g misses may have been deleted or pruned without being seen.
func (j *judge) blindTo(o *orderRecord, g gap) bool {
	if g.detail != "" {
		return false
	}
	before := max(o.prunedBefore, j.topics.BlindBefore[g.missing])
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
	return o.existedBy(before)
}

// existedBy reports whether the order existed by a time, which may be 0 for never.
func (o *orderRecord) existedBy(by millis.Time) bool {
	first, _ := o.lifetime()
	return by != 0 && first <= by
}

// expired reports whether a blind gap is only the ordinary expiry of a finished
// order's records. Its status is still compared with the provider's charges.
func (o *orderRecord) expired(g gap) bool {
	outcome, _ := o.outcome()
	return outcome != pending && g.kind != chargedElsewhere && (g.missing == ordered || g.missing == completed)
}

// prunedByPipeline reports whether `payonce prune` may have deleted an order, which it does only to a finished one.
// The order API never had another producer's order, so one that still waits at the provider is told apart by that.
func (j *judge) prunedByPipeline(o *orderRecord) bool {
	return o.existedBy(j.horizon) && o.first(accepted) == nil && !slices.ContainsFunc(o.intents, func(in openIntent) bool { return in.waiting != "" })
}

// provable reports whether a blind gap is a finding all the same. The order API keeps orders
// longer than the topics do, so an order that is pending there has not finished. It is then
// lost, unless dead letters of its time were deleted too: it may be one of those.
func (j *judge) provable(o *orderRecord, g gap) bool {
	return o.pendingAtAPI() && (g.kind != lost || !o.existedBy(j.topics.BlindBefore[deadLettered]))
}

func (o *orderRecord) pendingAtAPI() bool {
	order := o.first(accepted)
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

func unreadObservation(key string, err error) observation {
	if errors.Is(err, schemas.ErrUndecodable) {
		return observation{orderID: key, unread: schemaUnknown}
	}
	return observation{orderID: key, unread: schemaWithheld}
}

// mayHaveUnread reports whether the event that g misses may be in a record that could not be decoded.
func (o *orderRecord) mayHaveUnread(g gap) bool {
	return o.unread != allRead && (g.kind == refundMismatched || g.missing != accepted && g.missing != charged && g.kind != chargedElsewhere)
}
