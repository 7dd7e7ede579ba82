package audit

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
)

// The states of a finding.
const (
	stateOpen     = "open"
	stateResolved = "resolved"
	stateAny      = "all" // only in filters
)

// Finding is one thing that is wrong with one order. An order has at most one of a kind at a stage.
type Finding struct {
	ID      string    `json:"id"`
	State   string    `json:"state"` // open or resolved
	OrderID string    `json:"order_id"`
	Kind    string    `json:"kind"`
	Stage   string    `json:"stage"`
	Detail  string    `json:"detail"`
	FoundAt time.Time `json:"found_at"`
	// Amount is the money at risk, in ISO 4217 minor units. It is 0 if the finding is harmless.
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
	// Reference is the order's, if it has one. OtherOrderID is set if that order has paid it too.
	Reference    string `json:"reference,omitempty"`
	OtherOrderID string `json:"other_order_id,omitempty"`
	// ChargeCount and Charges are set if the finding is about charges. Charges names up to 100.
	ChargeCount int      `json:"charge_count,omitempty"`
	Charges     []Charge `json:"charges,omitempty"`
	// Resolution is set while the finding is resolved. If it gets worse, that moves to EarlierResolutions.
	Resolution         *Resolution  `json:"resolution,omitempty"`
	EarlierResolutions []Resolution `json:"earlier_resolutions,omitempty"`

	// extent counts what went wrong, such as charges or repeats. It shows new trouble that leaves the amount as it was.
	extent int
	// aboutExtra tells the money of extra charges from the order's own.
	aboutExtra bool
}

// Resolution says who has dealt with a finding, and why.
type Resolution struct {
	By     string    `json:"by"`
	Reason string    `json:"reason"`
	At     time.Time `json:"at"`
}

// findingID is KIND.STAGE.ORDER, with each byte of the order's id that a URL may change written as ~ and two hex digits.
// It is derived and not stored, so it is the same in every release, instance and one-off check.
func findingID(f Finding) string {
	id := []byte(f.Kind + "." + f.Stage + ".")
	for _, c := range []byte(f.OrderID) {
		if c == '-' || c == '_' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' {
			id = append(id, c)
		} else {
			id = fmt.Appendf(id, "~%02x", c)
		}
	}
	return string(id)
}

// parseFindingID fills in the three fields that an id names.
func parseFindingID(id string) (f Finding, ok bool) {
	parts := strings.Split(strings.TrimSpace(id), ".")
	if len(parts) != 3 {
		return f, false
	}
	orderID, err := url.PathUnescape(strings.ReplaceAll(parts[2], "~", "%"))
	f = Finding{Kind: parts[0], Stage: parts[1], OrderID: orderID}
	return f, err == nil && !slices.ContainsFunc([]string{f.Kind, f.Stage, f.OrderID}, func(s string) bool { return !usableID(s) })
}

func (f Finding) same(other Finding) bool {
	return f.OrderID == other.OrderID && f.Kind == other.Kind && f.Stage == other.Stage
}

// worseThan reports whether f holds trouble that whoever resolved it as it was cannot have meant.
// A finding that had cleared and is back has a new FoundAt.
func (f Finding) worseThan(was Finding) bool {
	return f.Amount > was.Amount || f.Amount > 0 && f.Currency != was.Currency || f.extent > was.extent || !f.FoundAt.Equal(was.FoundAt)
}

// worstFirst ranks by the amount in minor units, whatever the currency. There are no exchange rates, and minor
// units are closer in worth than major ones: a yen is about a cent.
func worstFirst(a, b Finding) int {
	return cmp.Or(cmp.Compare(b.Amount, a.Amount), cmp.Compare(a.OrderID, b.OrderID), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Stage, b.Stage))
}
