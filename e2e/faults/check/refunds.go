package check

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// RefundID is the id that an order's refund gets from its idempotency key. A client needs it when no answer came.
func RefundID(orderID, key string) string {
	sum := sha256.Sum256([]byte(orderID + "\x00" + key))
	return fmt.Sprintf("rf_%x", sum[:16])
}

// OurID is the id under which the order API must show a refund of the provider's.
func (o Object) OurID() string { return cmp.Or(o.Metadata.RefundID, o.ID) }

// Moved reports whether a refund of the provider's has given money back, or is about to.
func (o Object) Moved() bool { return o.Status != "failed" && o.Status != "canceled" }

// refundFile is the evidence about one refund id.
type refundFile struct {
	id        string
	asked     []Request // those that were accepted, or may have been
	shown     Refund    // by the order API
	announced Refund    // by its newest event
	failedAt  time.Time // of its first event that says failed
	made      []Object
	resolved  bool // as failed, by the operator
}

// firstAccepted returns the first answer that accepted the refund.
func (f *refundFile) firstAccepted() (Request, bool) {
	i := slices.IndexFunc(f.asked, func(r Request) bool { return r.Accepted })
	if i < 0 {
		return Request{}, false
	}
	return f.asked[i], true
}

func (d *dossier) refundFiles() (sorted []*refundFile) {
	files := map[string]*refundFile{}
	of := func(id string) *refundFile {
		if files[id] == nil {
			files[id] = &refundFile{id: id}
		}
		return files[id]
	}
	for _, r := range d.requests {
		switch {
		case r.Action == AskRefund && r.mayCount():
			f := of(RefundID(d.id, r.Key))
			f.asked = append(f.asked, r)
		case r.Action == ResolveFailed && r.mayCount():
			of(r.Key).resolved = true
		}
	}
	for _, refund := range d.refunds {
		of(refund.ID).shown = refund
	}
	for _, change := range d.changes {
		if change.Refund.ID == "" {
			continue
		}
		f := of(change.Refund.ID)
		if f.announced = change.Refund; change.Refund.Status == "failed" && f.failedAt.IsZero() {
			f.failedAt = change.OccurredAt
		}
	}
	for _, refund := range d.provider.Refunds {
		f := of(refund.OurID())
		f.made = append(f.made, refund)
	}
	for _, id := range slices.Sorted(maps.Keys(files)) {
		sorted = append(sorted, files[id])
	}
	return sorted
}

func (d *dossier) checkRefunds() {
	files := d.refundFiles()
	byHand := slices.DeleteFunc(slices.Clone(d.requests), func(r Request) bool { return r.Action != RefundByHand || !r.mayCount() })
	for _, f := range files {
		if len(f.made) > 1 {
			d.report(RefundedTwice, "the provider made %s %d times", f.id, len(f.made))
		}
		if len(f.asked) == 0 {
			// Each refund by hand explains one of the provider's that has no id of ours.
			i := slices.IndexFunc(byHand, func(r Request) bool {
				return len(f.made) > 0 && f.made[0].ID == f.id && d.isAmount(f.made[0], r.Amount)
			})
			if i < 0 {
				d.report(StrayRefund, "%s is %v in the order API and %v at the provider", f.id, f.shown, f.made)
				continue
			}
			byHand = slices.Delete(byHand, i, i+1)
		}
		d.checkRefund(f)
	}
	d.checkNeverAboveCapture(files)
}

func (d *dossier) isAmount(refund Object, amount int64) bool {
	return refund.Amount == amount*ProviderUnits(d.order.Currency) && strings.EqualFold(refund.Currency, d.order.Currency)
}

func (d *dossier) checkRefund(f *refundFile) {
	_, accepted := f.firstAccepted()
	if f.shown.ID == "" && len(f.made) == 0 && f.announced.ID == "" && (!accepted || d.forgotRefund(f)) {
		return
	}
	if accepted {
		d.verdict.Refunds[cmp.Or(f.shown.Status, "missing")]++
	}
	moved := slices.ContainsFunc(f.made, Object.Moved)
	switch {
	case f.shown.Status != "succeeded" && f.shown.Status != "failed":
		d.report(LostRefund, "%s is %s in the order API, and the provider has %v", f.id, cmp.Or(f.shown.Status, "missing"), f.made)
		return
	case f.shown.Status == "failed" && moved:
		d.report(WrongRefund, "%s has failed, and the provider gave the money back", f.id)
	case f.shown.Status == "succeeded" && !moved:
		d.report(WrongRefund, "%s has succeeded, and the provider gave nothing back", f.id)
	case f.shown.Status == "failed" && !d.refundMayFail(f):
		d.report(LostRefund, "%s has failed with %q, although nothing stood in its way", f.id, f.shown.FailureCode)
	case f.announced != f.shown:
		d.report(WrongRefund, "the order API has %v, and its newest event has %v", f.shown, f.announced)
	}
	for _, r := range f.asked {
		if r.Amount != 0 && r.Amount != f.shown.Amount || r.Accepted && (r.Told.ID != f.id || r.Told.Amount != f.shown.Amount) {
			d.report(WrongRefund, "the client asked for %d and was told %v, and the order API has %v", r.Amount, r.Told, f.shown)
		}
	}
	for _, refund := range f.made {
		if !d.isAmount(refund, f.shown.Amount) {
			d.report(WrongRefund, "%s is for %d %s, and the provider refunded %d %s", f.id, f.shown.Amount, d.order.Currency, refund.Amount, refund.Currency)
		}
	}
}

// refundMayFail reports whether the bank returned the refund, the operator ended it, or the money had gone another way.
// After a restore, the order API can also have accepted a rival for the same money.
func (d *dossier) refundMayFail(f *refundFile) bool {
	return len(f.made) > 0 || f.resolved || len(d.provider.Disputes) > 0 || d.mayHave(RefundByHand) ||
		d.stateLost && f.shown.FailureCode == "amount_exceeds_captured"
}

// checkNeverAboveCapture goes by what the clients and the readers of events were told at the time. The end state
// alone would hide a missing reservation, since the provider refuses the excess and that refund then fails.
func (d *dossier) checkNeverAboveCapture(files []*refundFile) {
	captured := d.order.AmountCaptured
	for _, change := range d.changes {
		if change.Refunded > change.Captured {
			d.report(OverRefunded, "event %d says that %d of %d is refunded", change.Sequence, change.Refunded, change.Captured)
			return
		}
	}
	var standing, most int64
	for _, f := range files {
		if f.shown.Status != "failed" {
			standing += f.shown.Amount
		}
		if answer, accepted := f.firstAccepted(); accepted && !d.stateLost {
			most = max(most, promisedAt(answer.At, files))
		}
	}
	if max(standing, most) > captured {
		d.report(OverRefunded, "%d was captured; refunds of %d stood accepted at once, and %d stand now", captured, most, standing)
	}
}

// promisedAt adds up the refunds that clients had been told were accepted, and that had not failed yet.
func promisedAt(at time.Time, files []*refundFile) (sum int64) {
	for _, f := range files {
		if answer, accepted := f.firstAccepted(); accepted && !answer.At.After(at) && (f.failedAt.IsZero() || f.failedAt.After(at)) {
			sum += answer.Told.Amount
		}
	}
	return sum
}
