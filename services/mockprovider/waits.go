package mockprovider

import (
	"cmp"
	"time"
)

const (
	// tickInterval is how late a change that comes with time can be.
	tickInterval = 50 * time.Millisecond
	// defaultHold is how long Stripe keeps an authorization.
	defaultHold = 7 * 24 * time.Hour
	// maxPostponed bounds the calls that wait for late_ms. The work of any further one is never done.
	maxPostponed = 10_000
)

// waits holds what time will change, oldest first. A wait's length is read from its
// switch at each tick, so a test can hold a debit for as long as it likes and then end it.
type waits struct {
	debits, holds                  []*detail
	pendingRefunds, failingRefunds []*reversal
	postponed                      []postponed // not in the journal: after a restart, those 500s have done nothing
}

// postponed is the work of a call that has been answered with a 500.
type postponed struct {
	op    operation
	since int64
}

// beginWaits notes the waits that an applied record starts. The caller holds st.mu.
func (st *store) beginWaits(r record) {
	w := &st.waits
	switch {
	case r.Detail != nil && st.intents[r.Detail.Intent].state.debiting():
		w.debits = append(w.debits, r.Detail)
	case r.Detail != nil && st.intents[r.Detail.Intent].state.Status == requiresCapture:
		w.holds = append(w.holds, r.Detail)
	case r.Refund != nil && r.Refund.Outcome == refundPending:
		w.pendingRefunds = append(w.pendingRefunds, r.Refund)
	case r.Refund != nil && r.Refund.Outcome == refundSucceeded && fates[st.intents[r.Refund.Intent.Index].state.Method].refundsFail:
		w.failingRefunds = append(w.failingRefunds, r.Refund)
	}
}

// advance makes every change whose time has come.
func (st *store) advance(f *faults) {
	for _, p := range st.takePostponed(f) {
		if _, slow, _ := st.execute(p.op, nil, f.Healed, false); slow {
			st.land(p.op.intent, nil, false)
		}
	}
	st.endWaits(f)
	_ = st.journal.flush() // a failure is kept, and reported with the next reply
}

// endWaits ends debits, holds and refunds. One that has ended in another way is skipped.
func (st *store) endWaits(f *faults) {
	st.mu.Lock()
	defer st.mu.Unlock()
	w := &st.waits
	for _, d := range takeDue(&w.debits, f.DebitMS) {
		if in := st.intents[d.Intent]; d.describes(in.state) {
			next, _ := in.state.land(false)
			st.update(in, next)
		}
	}
	for _, d := range takeDue(&w.holds, cmp.Or(f.HoldMS, float64(defaultHold.Milliseconds()))) {
		if in := st.intents[d.Intent]; d.describes(in.state) {
			next, _ := in.state.cancel(automatic)
			st.update(in, next)
		}
	}
	for _, v := range takeDue(&w.pendingRefunds, f.DebitMS) {
		if v.Outcome == refundPending {
			st.commit(record{Refund: v.with(refundSucceeded)})
		}
	}
	for _, v := range takeDue(&w.failingRefunds, f.RefundFailMS) {
		if v.Outcome == refundSucceeded {
			st.commit(record{Refund: v.with(refundFailed)})
		}
	}
}

func (d *detail) describes(s state) bool { return s.Detail == d.Index+1 }

func (d *detail) began() int64   { return d.Since }
func (v *reversal) began() int64 { return v.Since }
func (p postponed) began() int64 { return p.since }

// takeDue removes and returns those that have waited for ms milliseconds.
func takeDue[T interface{ began() int64 }](queue *[]T, ms float64) (due []T) {
	n, until := 0, time.Now().UnixMilli()-int64(ms)
	for n < len(*queue) && (*queue)[n].began() <= until {
		n++
	}
	due, *queue = (*queue)[:n], (*queue)[n:]
	return due
}

func (st *store) postpone(op operation) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if len(st.waits.postponed) < maxPostponed {
		st.waits.postponed = append(st.waits.postponed, postponed{op, time.Now().UnixMilli()})
	}
}

func (st *store) takePostponed(f *faults) []postponed {
	st.mu.Lock()
	defer st.mu.Unlock()
	return takeDue(&st.waits.postponed, f.LateMS)
}
