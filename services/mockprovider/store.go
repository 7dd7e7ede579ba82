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

	mu        sync.Mutex
	intents   []*intent   // in creation order; only appended to
	charges   []*intent   // in the order they were charged; only appended to
	customers []*customer // in creation order; only appended to
	cards     []*card     // in creation order
	details   []*detail   // in creation order; only appended to
	refunds   reversals
	disputes  reversals
	waits     waits
	keys      keyCache
	inFlight  map[uint64]struct{}                   // idempotency keys of running calls
	publicURL string                                // "" if none was set
	announce  func(eventType string, object answer) // nil while no webhooks are sent
}

// A record is one atomic change, and one line of the journal.
type record struct {
	Account     string    `json:"account,omitempty"`
	Create      *intent   `json:"create,omitempty"`
	Update      *answer   `json:"update,omitempty"`
	Customer    *customer `json:"customer,omitempty"`
	Card        *card     `json:"card,omitempty"` // a new one, or one that has changed
	Detail      *detail   `json:"detail,omitempty"`
	Refund      *reversal `json:"refund,omitempty"`  // a new one, or one with a new outcome
	Dispute     *reversal `json:"dispute,omitempty"` // likewise
	Key         *usedKey  `json:"key,omitempty"`
	ForgetUntil int64     `json:"forget_until,omitempty"`
}

// openStore reads the journal in dir. Without one it starts empty, as the given account.
func openStore(dir, account string) (*store, error) {
	st := &store{
		inFlight: map[uint64]struct{}{},
		refunds:  reversals{object: "refund", prefix: "re_", render: appendRefund},
		disputes: reversals{object: "dispute", prefix: "du_", render: appendDispute},
	}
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
	return st, nil
}

// landInterrupted ends the slow charges that went on at the card network while we were away.
func (st *store) landInterrupted() {
	for _, in := range st.intents {
		if in.state.slow() {
			st.land(in, nil, false)
		}
	}
}

// restore applies a record from the journal, unless it refers to nothing.
func (st *store) restore(r record) error {
	intents, customers, cards := len(st.intents), len(st.customers), len(st.cards)
	if r.Create != nil {
		if int(r.Create.Index) != intents {
			return errors.New("an intent is out of sequence")
		}
		intents++
	}
	if r.Customer != nil {
		if int(r.Customer.Index) != customers {
			return errors.New("a customer is out of sequence")
		}
		customers++
	}
	if r.Card != nil {
		if int(r.Card.Index) > cards || int(r.Card.Fate) >= len(fates) {
			return errors.New("a payment method is out of sequence, or has an unknown fate")
		}
		cards = max(cards, int(r.Card.Index)+1)
	}
	details := len(st.details)
	if r.Detail != nil {
		if int(r.Detail.Index) != details || int(r.Detail.Intent) >= intents {
			return errors.New("an intent's detail is out of sequence")
		}
		details++
	}
	refunds, refundFits := st.refunds.countWith(r.Refund, intents)
	disputes, disputeFits := st.disputes.countWith(r.Dispute, intents)
	if !refundFits || !disputeFits {
		return errors.New("a refund or a dispute is out of sequence, or has an unknown status")
	}
	knownIntent := func(a *answer) bool {
		return int(a.Index) < intents && int(a.State.Status) < len(statusNames) && int(a.State.Reason) < len(reasonNames) &&
			int(max(a.State.Method, a.State.DeclinedBy)) < len(fates) && int(a.State.Card) <= cards && int(a.State.Detail) <= details
	}
	known := func(a *answer) bool {
		switch a.Verdict {
		case serverError:
			return true
		case customerShown:
			return int(a.Index) < customers
		case cardShown, savedCardShown:
			return int(a.Index) < cards
		case refundShown:
			return int(a.Index) < refunds && int(a.Outcome) < len(outcomeNames)
		case disputeShown:
			return int(a.Index) < disputes && int(a.Outcome) < len(outcomeNames)
		default:
			return knownIntent(a)
		}
	}
	if r.Update != nil && !knownIntent(r.Update) || r.Key != nil && !known(&r.Key.Answer) {
		return errors.New("unknown intent, status, customer, payment method, refund or dispute")
	}
	st.apply(r)
	return nil
}

func (st *store) commit(r record) {
	if r == (record{}) {
		return
	}
	if st.announce != nil {
		st.announceEvents(r)
	}
	st.apply(r)
	st.journal.add(r)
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
	if r.Detail != nil {
		st.details = append(st.details, r.Detail)
	}
	if r.Update != nil {
		in := st.intents[r.Update.Index]
		in.state = r.Update.State
		// Every update to succeeded is a charge: a bug in the rules would show as two.
		if in.state.Status == succeeded {
			st.charges = append(st.charges, in)
		}
	}
	if r.Refund != nil {
		st.refunds.put(r.Refund)
	}
	if r.Dispute != nil {
		st.disputes.put(r.Dispute)
	}
	st.beginWaits(r)
	if r.Customer != nil {
		st.customers = append(st.customers, r.Customer)
	}
	if r.Card != nil {
		if int(r.Card.Index) == len(st.cards) {
			st.cards = append(st.cards, nil)
		}
		st.cards[r.Card.Index] = r.Card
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

// detailOf returns a state's detail, which is empty if it has none.
func (st *store) detailOf(s state) detail {
	if s.Detail == 0 {
		return detail{}
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	return *st.details[s.Detail-1]
}

// captured is what a charged intent took. The caller holds st.mu.
func (st *store) captured(in *intent) uint64 {
	if in.state.Detail == 0 {
		return in.Amount
	}
	return st.details[in.state.Detail-1].Captured
}

// find returns the intent with this id, or nil.
func (st *store) find(id string) *intent { return lookUp(st.all(), id, "pi_") }
