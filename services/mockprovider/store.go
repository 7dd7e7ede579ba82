package mockprovider

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// store is everything the provider knows. Each change is a record, applied in
// the same way whether it is new or read back from the journal.
type store struct {
	journal *journal // nil without a data folder
	account string   // set as the store opens

	mu       sync.Mutex
	intents  []*intent // in creation order; only appended to
	charges  []*intent // in the order they were charged; only appended to
	keys     keyCache
	inFlight map[uint64]struct{} // idempotency keys of running calls
}

// A record is one atomic change, and one line of the journal.
type record struct {
	Account     string   `json:"account,omitempty"`
	Create      *intent  `json:"create,omitempty"`
	Update      *answer  `json:"update,omitempty"`
	Key         *usedKey `json:"key,omitempty"`
	ForgetUntil int64    `json:"forget_until,omitempty"`
}

// openStore reads the journal in dir. Without one it starts empty, as the given account.
func openStore(dir, account string) (*store, error) {
	st := &store{inFlight: map[uint64]struct{}{}}
	newAccount := fmt.Sprintf("acct_%016x", rand.Uint64())
	if dir == "" {
		st.account = cmp.Or(account, newAccount)
		return st, nil
	}
	var err error
	if st.journal, err = openJournal(dir, st.restore); err != nil {
		return nil, err
	}
	// The id is in the journal, so a provider that has lost its intents is another account.
	if st.account == "" {
		st.commit(record{Account: newAccount})
	}
	// Slow charges went on at the card network while we were away.
	for _, in := range st.intents {
		if in.state.Status == processing {
			st.land(in, nil, false)
		}
	}
	return st, nil
}

// restore applies a record from the journal, unless it refers to nothing.
func (st *store) restore(r record) error {
	count := len(st.intents)
	if r.Create != nil {
		if int(r.Create.Index) != count {
			return errors.New("an intent is out of sequence")
		}
		count++
	}
	known := func(a *answer) bool {
		return int(a.Index) < count && a.State.Status <= canceled && int(a.State.Reason) < len(reasonNames) &&
			int(max(a.State.Method, a.State.DeclinedBy)) < len(fates)
	}
	if r.Update != nil && !known(r.Update) || r.Key != nil && r.Key.Answer.Verdict != serverError && !known(&r.Key.Answer) {
		return errors.New("unknown intent, status or payment method")
	}
	st.apply(r)
	return nil
}

func (st *store) commit(r record) {
	if r != (record{}) {
		st.apply(r)
		st.journal.add(r)
	}
}

func (st *store) apply(r record) {
	if r.Account != "" {
		st.account = r.Account
	}
	if r.Create != nil {
		// Nearly every intent has the same metadata as the one before, so they share one copy.
		if n := len(st.intents); n > 0 && st.intents[n-1].Metadata == r.Create.Metadata {
			r.Create.Metadata = st.intents[n-1].Metadata
		}
		st.intents = append(st.intents, r.Create)
	}
	if r.Update != nil {
		in := st.intents[r.Update.Index]
		in.state = r.Update.State
		// Every update to succeeded is a charge: a bug in the rules would show as two.
		if in.state.Status == succeeded {
			st.charges = append(st.charges, in)
		}
	}
	if r.Key != nil {
		st.keys.add(*r.Key)
	}
	if r.ForgetUntil != 0 {
		st.keys.forget(r.ForgetUntil)
	}
}

// claim marks a key as in flight, or returns the answer that it already has.
func (st *store) claim(key *usedKey, ttl time.Duration) (*answer, *apiError) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.expireLocked(ttl)
	if used, ok := st.keys.find(key.Key); ok {
		if used.Request != key.Request {
			return nil, errKeyReused
		}
		first := used.Answer
		return &first, nil
	}
	if _, ok := st.inFlight[key.Key]; ok {
		return nil, errKeyInUse
	}
	st.inFlight[key.Key] = struct{}{}
	return nil, nil
}

func (st *store) expireKeys(ttl time.Duration) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.expireLocked(ttl)
}

func (st *store) expireLocked(ttl time.Duration) {
	if until := time.Now().Add(-ttl).UnixNano(); st.keys.forget(until) {
		st.journal.add(record{ForgetUntil: until})
	}
}

// execute runs op and stores its answer under key, in one record. When op
// starts a slow charge there is no answer yet, and the caller must call land.
// With fail, the work is done and the answer is a server error all the same.
func (st *store) execute(op operation, key *usedKey, healed, fail bool) (a answer, slow bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	var r record
	in := op.intent
	if op.create {
		now := time.Now().UnixMilli()
		in.Index, in.Nonce, in.Created, in.Millis = uint32(len(st.intents)), rand.Uint64(), now/1000, uint16(now%1000)
		if in.Index > 0 {
			// The list searches by time, so a clock that steps back must not show.
			in.Created = max(in.Created, st.intents[in.Index-1].Created)
		}
		r.Create = in
	}
	a = answer{Index: in.Index, State: in.state}
	switch {
	case op.confirm:
		a.State, a.Verdict = in.state.confirm(op.method, healed)
	case op.cancel:
		a.State, a.Verdict = in.state.cancel(op.reason)
	}
	if a.Verdict != unexpectedState {
		r.Update = &answer{Index: a.Index, State: a.State}
	}
	if a.Verdict == accepted && a.State.Status == processing {
		st.commit(r)
		return a, true
	}
	return st.conclude(r, a, key, fail), false
}

// land ends the slow charge that execute started.
func (st *store) land(in *intent, key *usedKey, fail bool) answer {
	st.mu.Lock()
	defer st.mu.Unlock()
	a := answer{Index: in.Index}
	a.State, a.Verdict = in.state.land()
	return st.conclude(record{Update: &answer{Index: a.Index, State: a.State}}, a, key, fail)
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

// all returns the intents so far. Their states are read through stateOf.
func (st *store) all() []*intent {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.intents
}

func (st *store) charged() []*intent {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.charges
}

func (st *store) stateOf(in *intent) state {
	st.mu.Lock()
	defer st.mu.Unlock()
	return in.state
}

// find returns the intent with this id, or nil.
func (st *store) find(id string) *intent {
	nonce, index, ok := parseID(id)
	if all := st.all(); ok && uint64(index) < uint64(len(all)) && all[index].Nonce == nonce {
		return all[index]
	}
	return nil
}
