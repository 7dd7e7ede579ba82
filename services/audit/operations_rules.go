package audit

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/money"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

const (
	// A refund is stuck once it has had its status for this long, and the grace.
	maxUnknown = time.Hour
	maxPending = 24 * time.Hour
	// maxPendingAtProvider applies while the provider shows it pending too, as for a bank debit.
	maxPendingAtProvider = 10 * 24 * time.Hour

	// providerGraces is how many more graces the pipeline has to learn what the provider did by itself.
	// Without webhooks, an idle payment service looks for refunds that were made by hand every ten minutes.
	providerGraces = 10
)

// operationGaps are the disagreements about an order's capture, refunds and authorization.
// Each is a gap, since a witness may only be behind, or may have changed since it was read.
func (j *judge) operationGaps(o *orderRecord) (gaps []gap) {
	outcome, decidedBy := o.outcome()
	switch outcome {
	case paid:
		gaps = slices.Concat(o.captureGap(decidedBy), j.refundGaps(o, decidedBy))
	case failed:
		gaps = o.holdGap(decidedBy)
	}
	return append(gaps, j.stuckRefundGap(o)...)
}

func (o *orderRecord) captureGap(result *event) []gap {
	for _, e := range [...]*event{o.paidBy(), o.first(accepted)} {
		// Another amount or currency is reported as mismatched.
		if e == nil || e.stage == accepted && e.status != paid || e.taken() == result.taken() || e.amount != result.amount || e.currency != result.currency {
			continue
		}
		return []gap{{
			kind: captureMismatched, stage: e.stage, since: result.at, missing: e.stage, amount: distance(e.taken(), result.taken()),
			detail: fmt.Sprintf("The amount captured is %s at %s, but %s at %s.",
				money.Format(result.taken(), result.currency), result.stage, money.Format(e.taken(), e.currency), e.stage),
		}}
	}
	return nil
}

func (o *orderRecord) holdGap(result *event) []gap {
	for _, in := range o.intents {
		if in.waiting == provider.IntentAuthorized && !o.madeElsewhere(in.origin, in.created) {
			return []gap{{
				kind: failedButHeld, stage: charged, since: result.at, missing: charged, amount: result.amount,
				detail: fmt.Sprintf("It failed, but the provider still holds the customer's money on %s.", in.id),
			}}
		}
	}
	return nil
}

func (j *judge) refundGaps(o *orderRecord, result *event) (gaps []gap) {
	if o.refundedOnTopic == 0 && o.refundedAtAPI == 0 && len(o.refunds) == 0 {
		return nil
	}
	since, order := max(o.changed, result.at), o.first(accepted)
	format := func(amount int64) string { return money.Format(amount, result.currency) }

	// The pipeline's total is that of its newest event. If that may have been deleted or pruned, the order API stands in.
	ours, witness := o.refundedOnTopic, updated
	if blind := max(o.prunedBefore, j.topics.BlindBefore[updated]); o.existedBy(blind) && o.eventAt <= blind {
		if ours, witness = o.refundedAtAPI, accepted; order == nil {
			return nil
		}
	}
	if order != nil && o.refundedAtAPI != ours {
		gaps = append(gaps, gap{
			kind: refundMismatched, stage: accepted, since: since, missing: accepted, amount: distance(ours, o.refundedAtAPI),
			detail: fmt.Sprintf("The amount refunded is %s at %s, but the order API says %s.", format(ours), witness, format(o.refundedAtAPI)),
		})
	}

	theirs, charge := int64(0), o.paidBy()
	compared := j.listsRefunds && charge != nil && charge.intent != "" && len(o.refunds) < maxRefunds
	add := func(kind string, amount int64, detail string) {
		gaps = append(gaps, gap{
			kind: kind, stage: refunded, since: since, missing: witness, patience: providerGraces * j.grace, needsRefunds: compared,
			amount: amount, detail: detail,
		})
	}
	if compared {
		// A refund that is open here may have succeeded there.
		if theirs = o.refundedOn(charge.intent); theirs < ours || theirs-ours > o.openRefunds() {
			add(refundMismatched, distance(ours, theirs), fmt.Sprintf("The amount refunded is %s at %s, but %s at the provider.", format(ours), witness, format(theirs)))
		}
	}
	if most, captured := max(ours, theirs), cmp.Or(charge, result).taken(); most > captured {
		add(refundedAboveCapture, most-captured, fmt.Sprintf("Its refunds come to %s, but only %s was captured.", format(most), format(captured)))
	}
	return gaps
}

func (p *operations) refundedOn(intent string) (sum int64) {
	for _, r := range p.refunds {
		if r.intent == intent && r.state == provider.RefundSucceeded {
			sum += r.amount
		}
	}
	return sum
}

func (p *operations) openRefunds() (sum int64) {
	for _, r := range p.requests {
		if r.isOpen() {
			sum += r.amount
		}
	}
	return sum
}

// stuckRefundGap is about the open refund whose time runs out first. Others whose time has run out add to its amount.
func (j *judge) stuckRefundGap(o *orderRecord) []gap {
	var open []gap
	for _, r := range o.requests {
		if !r.isOpen() || r.since <= j.topics.BlindBefore[updated] { // its end may have been deleted unread
			continue
		}
		patience := maxPending
		if r.status == schemas.RefundUnknown {
			patience = maxUnknown
		} else if slices.ContainsFunc(o.refunds, func(made providerRefund) bool {
			return cmp.Or(made.requestID, made.id) == r.id && made.state == provider.RefundPending
		}) {
			patience = maxPendingAtProvider
		}
		open = append(open, gap{
			kind: refundStuck, stage: updated, since: r.since, missing: updated, patience: patience, amount: r.amount,
			detail: fmt.Sprintf("Refund %s has been %s since %s.", r.id, r.status, r.since.Time().Format(time.RFC3339)),
		})
	}
	if len(open) == 0 {
		return nil
	}
	due := func(g gap) millis.Time { return g.since.Add(g.patience + j.grace) }
	slices.SortStableFunc(open, func(a, b gap) int { return cmp.Compare(due(a), due(b)) })
	first, more := open[0], 0
	for _, g := range open[1:] {
		if j.watermark < due(g) {
			first.growsAt = due(g)
			break
		}
		first.amount, more = first.amount+g.amount, more+1
	}
	if more > 0 {
		first.detail += fmt.Sprintf(" Other refunds of it that are stuck: %d.", more)
	}
	return []gap{first}
}

// repeatedRefunds are the order's own refunds that the provider made although it had one with their request's id.
// The detail describes the first such request.
func (o *orderRecord) repeatedRefunds() (detail string, repeats []providerRefund) {
	if len(o.refunds) < 2 {
		return "", nil
	}
	extra, made := o.extraRefunds(), map[string][]string{}
	for _, r := range o.refunds {
		if r.requestID == "" || slices.Contains(extra, r) {
			continue
		}
		if made[r.requestID] = append(made[r.requestID], r.id); len(made[r.requestID]) > 1 {
			repeats = append(repeats, r)
		}
	}
	if len(repeats) == 0 {
		return "", nil
	}
	ids := made[repeats[0].requestID]
	return fmt.Sprintf("The provider made refund %s %d times, such as %s and %s.", repeats[0].requestID, len(ids), ids[0], ids[1]), repeats
}
