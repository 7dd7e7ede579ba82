package payment

import (
	"cmp"
	"context"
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

// noteSetback adds a failed attempt to the payment's story. No decision to charge
// rests on a story, so a write that fails, or loses to a rival attempt's, is let go.
func (s *Service) noteSetback(ctx context.Context, p payment, a attempt, cause string, failure error, doubt bool) {
	if p.OrderID == "" || cause == causeDatabase || cause == causeInterrupted {
		return
	}
	route, _ := classify(failure)

	// A long outage is one entry and one write, however often the payment is tried.
	story := p.setbacks()
	entry := storyEntry{Topic: a.topic, At: time.Now().UTC(), Cause: cause, Answer: text.Clean(failure.Error(), maxAnswerLength)}
	if !story.add(entry, doubt, route != routeWait) && p.failedKeys <= story.FailedKeys {
		return
	}
	story.FailedKeys = max(story.FailedKeys, p.failedKeys)
	story.OrderedAt = earliest(a.orderedAt, story.OrderedAt)
	encoded, err := json.Marshal(story)
	if err == nil {
		p.Setbacks = string(encoded)
		_, err = s.ledger.setbacks.Do(ctx, p)
	}
	if err != nil && ctx.Err() == nil {
		s.outageLog.Do(func() { s.log.WarnContext(ctx, "an attempt is missing from the payment's story", "error", err) })
	}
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
