package payment

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
	"example.com/payonce/provider"
)

const (
	// maxSetbacks bounds a story. It keeps the first setback and the latest ones.
	maxSetbacks     = 20
	maxAnswerLength = 200
)

// storyEntry is one attempt, as an operator sees it.
type storyEntry struct {
	Topic  string    `json:"topic"`
	At     time.Time `json:"at"`
	Cause  string    `json:"cause,omitempty"` // absent on the attempt that settled the payment
	Answer string    `json:"answer"`
}

// setbacks are the attempts that did not settle a payment. The one that did is
// part of the settling write, so a clean payment stores none of this.
type setbacks struct {
	Entries []storyEntry `json:"entries"`
	Omitted int          `json:"omitted,omitempty"`
	// Doubt stays set once a confirm may have gone through unseen.
	Doubt bool `json:"doubt,omitempty"`
	// FailedKeys counts the order's first idempotency keys, under which the provider has
	// stored a failure. Without it, each try in a long outage would go through them all.
	FailedKeys int `json:"failed_keys,omitempty"`
	// OrderedAt keeps the order's age for a copy that is made from the ledger: see resend.go.
	OrderedAt time.Time `json:"ordered_at,omitzero"`
	// Spent lets copies of the order share its attempts: see copies.go.
	Spent spentAttempts `json:"spent,omitzero"`
}

func (s setbacks) last() storyEntry {
	if len(s.Entries) == 0 {
		return storyEntry{}
	}
	return s.Entries[len(s.Entries)-1]
}

func (p payment) setbacks() (s setbacks) {
	if p.Setbacks != "" && json.Unmarshal([]byte(p.Setbacks), &s) != nil {
		return setbacks{Doubt: true}
	}
	return s
}

// inDoubt reports whether money may have moved that the ledger does not show.
func (p payment) inDoubt() bool {
	s := p.setbacks()
	elsewhere := p.Hold == causeChargedElsewhere && p.Unrelated == ""
	return !p.settled() && (elsewhere || p.IntentID != "" && (s.Doubt || len(s.Entries) == 0))
}

// add reports whether there is anything new to store.
func (s *setbacks) add(entry storyEntry, doubt, repeatable bool) bool {
	if last := len(s.Entries) - 1; last >= 0 && !repeatable && (s.Doubt || !doubt) &&
		s.Entries[last].Topic == entry.Topic && s.Entries[last].Cause == entry.Cause {
		return false
	}
	if len(s.Entries) >= maxSetbacks {
		s.Entries, s.Omitted = slices.Delete(s.Entries, 1, 2), s.Omitted+1
	}
	s.Entries, s.Doubt = append(s.Entries, entry), s.Doubt || doubt
	return true
}

// story is the answer to GET /v1/payments/{order_id}.
type story struct {
	OrderID     string       `json:"order_id"`
	Status      status       `json:"status"`
	Amount      int64        `json:"amount"`
	Currency    string       `json:"currency"`
	IntentID    string       `json:"intent_id"`
	FailureCode string       `json:"failure_code"`
	InDoubt     bool         `json:"in_doubt"`
	ReceivedAt  time.Time    `json:"received_at"`
	SettledAt   *time.Time   `json:"settled_at"`
	Attempts    []storyEntry `json:"attempts"`
	Omitted     int          `json:"attempts_omitted"`
}

func (p payment) story() story {
	setbacks := p.setbacks()
	s := story{
		OrderID: p.OrderID, Status: p.Status, Amount: p.Amount, Currency: p.Currency, IntentID: p.IntentID,
		InDoubt: p.inDoubt(), ReceivedAt: p.ReceivedAt, SettledAt: p.SettledAt,
		Attempts: append([]storyEntry{}, setbacks.Entries...), Omitted: setbacks.Omitted,
	}
	if p.settled() {
		s.FailureCode = p.FailureCode
		s.Attempts = append(s.Attempts, storyEntry{
			Topic: p.SettledTopic, At: *p.SettledAt, Answer: cmp.Or(p.FailureCode, string(provider.IntentSucceeded)),
		})
	}
	return s
}

func (s *Service) getStory(w http.ResponseWriter, r *http.Request) {
	var p payment
	var found bool
	var err error
	if id := r.PathValue("order_id"); text.Check(id, maxFieldBytes) == nil {
		p, found, err = s.ledger.find(r.Context(), id)
	}
	switch {
	case err != nil:
		s.databaseAway(w, r, err)
	case !found:
		httpserve.WriteProblem(w, httpserve.Problem{
			Status: http.StatusNotFound, Field: "order_id", Detail: "no order with this id has reached the payment service",
		})
	default:
		httpserve.WriteJSON(w, http.StatusOK, p.story())
	}
}

func (s *Service) databaseAway(w http.ResponseWriter, r *http.Request, err error) {
	s.log.WarnContext(r.Context(), "cannot answer an operator", "error", err)
	httpserve.WriteProblem(w, httpserve.Problem{
		Status: http.StatusServiceUnavailable, Detail: "the payments database is not answering: try again shortly",
	})
}
