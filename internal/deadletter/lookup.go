package deadletter

import (
	"fmt"
	"net/http"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
)

// LookUpPath is the route that says, for many orders at once, which letter stands for each. It takes a POST only
// because the ids do not fit a URL, and changes nothing.
const LookUpPath = "/v1/dead-letters/look-up"

// MaxLookUp is the most orders in one request.
const MaxLookUp = 500

// LookUpRequest is that route's body.
type LookUpRequest struct {
	OrderIDs []string `json:"order_ids"`
}

// LookUpAnswer has an entry for each of the orders that has a letter, by the id that was asked for.
type LookUpAnswer struct {
	Letters map[string]Standing `json:"letters"`
}

// Standing is an order's open letter, or else its latest.
type Standing struct {
	ID       int64       `json:"id,string"`
	State    string      `json:"state"`
	Payment  string      `json:"payment,omitempty"`
	Attempts int         `json:"attempts"`
	Replays  int         `json:"replays"`
	ClosedAt millis.Time `json:"closed_at,omitzero"`
}

func (s *Service) serveLookUp(w http.ResponseWriter, r *http.Request) (any, error) {
	var req LookUpRequest
	if p := httpserve.DecodeJSON(w, r, &req); p != nil {
		return nil, p
	}
	if len(req.OrderIDs) > MaxLookUp {
		return nil, httpserve.FieldProblem(http.StatusUnprocessableEntity, "order_ids", fmt.Errorf("has more than %d ids", MaxLookUp))
	}
	// A restored database lacks letters until it is recovered. The caller must not take those for lost.
	if err := s.monitor.ErrNow(r.Context()); err != nil {
		return nil, err
	}
	stored := make([]string, len(req.OrderIDs))
	for i, id := range req.OrderIDs {
		stored[i] = text.Clean(id, maxNameBytes)
	}
	var rows []struct {
		OrderID  string
		Standing Standing `gorm:"embedded"`
	}
	// A refused command's letter may bear an order's id, and says nothing of that order.
	err := s.db.WithContext(r.Context()).Raw(`
		SELECT order_id, id, state, payment, attempts, replays, closed_at FROM dead_letters WHERE id IN (
			SELECT coalesce(max(CASE WHEN state = ? THEN id END), max(id)) FROM dead_letters
			WHERE order_id IN ? AND state <> ? AND cause <> ? GROUP BY order_id)`,
		stateOpen, stored, stateJoined, CauseInvalidCommand).Scan(&rows).Error
	if err != nil {
		return nil, fmt.Errorf("look up the dead letters of orders: %w", err)
	}
	found := make(map[string]Standing, len(rows))
	for _, row := range rows {
		found[row.OrderID] = row.Standing
	}
	answer := LookUpAnswer{Letters: make(map[string]Standing, len(rows))}
	for i, id := range req.OrderIDs {
		if standing, ok := found[stored[i]]; ok {
			answer.Letters[id] = standing
		}
	}
	return answer, nil
}
