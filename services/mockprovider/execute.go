package mockprovider

import (
	"cmp"
	"net/http"
	"time"
)

// execute runs op and stores its answer under key, in one record. When op
// starts a slow charge there is no answer yet, and the caller must call land.
// With fail, the work is done and the answer is a server error all the same.
// An error says that op was refused before its work began, and leaves key unused.
func (st *store) execute(op operation, key *usedKey, healed, fail bool) (a answer, slow bool, e *apiError) {
	st.mu.Lock()
	defer st.mu.Unlock()
	var r record
	if op.change != nil {
		r, a, e = op.change(st)
	} else {
		r, a, e = st.changeIntent(op, healed)
	}
	switch {
	case e != nil:
		if key != nil {
			delete(st.inFlight, key.Key)
		}
		return answer{}, false, e
	case a.Verdict == accepted && a.State.slow():
		st.commit(r)
		return a, true, nil
	}
	return st.conclude(r, a, key, fail), false, nil
}

// changeIntent works out what op does to its intent. Its checks come after the key
// has been looked up, so a create is replayed even when its card has since been used up.
func (st *store) changeIntent(op operation, healed bool) (r record, a answer, e *apiError) {
	in := op.intent
	if op.create {
		if e := st.prepare(in); e != nil {
			return r, a, e
		}
		r.Create = in
	}
	a = answer{Index: in.Index, State: in.state}
	if (op.create || op.confirm) && a.State.open() {
		var c *card
		if a.State, c, e = st.withMethod(in, op); e != nil {
			return r, a, e
		}
		if e := op.checkTerms(a.State.Method); e != nil {
			return r, a, e
		}
		if op.confirm && c != nil && !c.saved() {
			r.Card = c.usedUp()
		}
	}
	switch {
	case op.confirm:
		a.State, a.Verdict = a.State.confirm(attempt{manual: in.manual(), onSession: op.onSession, healed: healed})
	case op.cancel:
		a.State, a.Verdict = a.State.cancel(op.reason)
	case op.capture:
		if a.State, a.Verdict = a.State.capture(); a.Verdict == accepted && op.amount > in.Amount {
			return r, a, badRequest("amount_too_large", "amount_to_capture", "amount_to_capture is greater than the amount that is capturable.")
		}
	}
	if a.Verdict != unexpectedState && a.Verdict != notCapturable {
		a.State = st.move(&r, in, a.State, detail{Captured: op.amount, ReturnURL: op.returnURL, MockURL: op.mockURL})
	}
	return r, a, nil
}

// move adds an intent's next state to r, with the detail or the dispute that comes with
// it. It returns that state, which now names its detail. The caller holds st.mu.
func (st *store) move(r *record, in *intent, next state, d detail) state {
	if next.Status == requiresAction || next.Status == requiresCapture || next.debiting() {
		d.Since = time.Now().UnixMilli()
	}
	if d.Since != 0 || d.Captured != 0 {
		d.identity, d.Intent = newIdentity(len(st.details)), in.Index
		r.Detail, next.Detail = new(d), d.Index+1
	}
	if next.Status == succeeded && fates[next.Method].disputed {
		r.Dispute = st.disputes.next(in, cmp.Or(d.Captured, in.Amount), needsResponse)
	}
	r.Update = &answer{Index: in.Index, State: next}
	return next
}

// prepare checks a new intent, and gives it its id and its time.
func (st *store) prepare(in *intent) *apiError {
	if e := in.checkMinimum(); e != nil {
		return e
	}
	if customer := in.customer(); customer != "" {
		if e := st.checkCustomer(customer); e != nil {
			return e
		}
	}
	now := time.Now().UnixMilli()
	in.identity, in.Created, in.Millis = newIdentity(len(st.intents)), now/1000, uint16(now%1000)
	if in.Index > 0 {
		// The list searches by time, so a clock that steps back must not show.
		in.Created = max(in.Created, st.intents[in.Index-1].Created)
	}
	return nil
}

// withMethod returns an open intent's state with the method that op names, or else with
// the one that it has. The card is nil unless that method is one.
func (st *store) withMethod(in *intent, op operation) (state, *card, *apiError) {
	s := in.state
	var c *card
	switch {
	case op.token != noMethod:
		s.Status, s.Method, s.Card = requiresConfirmation, op.token, 0
		return s, nil, nil
	case op.card != "":
		if c = lookUp(st.cards, op.card, "pm_"); c == nil {
			return s, nil, noSuchMethod(http.StatusBadRequest, op.card)
		}
	case s.Card != 0:
		c = st.cards[s.Card-1]
	default:
		return s, nil, nil
	}
	s.Status, s.Method, s.Card = requiresConfirmation, c.Fate, c.Index+1
	return s, c, c.checkUse(in.customer())
}

// land ends the slow charge that execute started.
func (st *store) land(in *intent, key *usedKey, fail bool) answer {
	st.mu.Lock()
	defer st.mu.Unlock()
	var r record
	next, verdict := in.state.land(in.manual())
	a := answer{Verdict: verdict, Index: in.Index, State: st.move(&r, in, next, detail{})}
	return st.conclude(r, a, key, fail)
}

// update commits a change that no call to the API asked for. The caller holds st.mu.
func (st *store) update(in *intent, next state) {
	var r record
	st.move(&r, in, next, detail{})
	st.commit(r)
}

// abandon answers a call with a server error, having done none of its work.
func (st *store) abandon(key *usedKey) answer {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.conclude(record{}, answer{}, key, true)
}

func (st *store) conclude(r record, a answer, key *usedKey, fail bool) answer {
	if fail {
		a = answer{Verdict: serverError}
	}
	if key != nil {
		delete(st.inFlight, key.Key)
		key.At, key.Answer = time.Now().UnixNano(), a
		r.Key = key
	}
	st.commit(r)
	return a
}
