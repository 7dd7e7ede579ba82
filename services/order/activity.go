package order

import (
	"math"
	"net/http"
	"strings"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/text"
)

const maxReasonBytes = 1000

var activityLog = activity.Log{Table: "order_activity", Path: "/v1/activity/orders"}

// An actor says who asks for a cancel, a capture or a refund, and why. Both are optional, and only for the record.
type actor struct {
	By     string `json:"by"`
	Reason string `json:"reason"`
}

func (a *actor) normalize() *httpserve.Problem {
	a.By, a.Reason = strings.TrimSpace(a.By), strings.TrimSpace(a.Reason)
	if err := text.Check(a.By, maxTextBytes); err != nil {
		return httpserve.FieldProblem(http.StatusUnprocessableEntity, "by", err)
	}
	if err := text.Check(a.Reason, maxReasonBytes); err != nil {
		return httpserve.FieldProblem(http.StatusUnprocessableEntity, "reason", err)
	}
	a.By, a.Reason = text.Clean(a.By, math.MaxInt), text.Clean(a.Reason, math.MaxInt)
	return nil
}

// entryFor returns the record of a decision, if it needs one. Every new refund does. A shop may capture or
// cancel each of its orders, which would bury what people did, so those need one only with a name or a reason.
func (a actor) entryFor(o order, d decision) (e activity.Entry, needed bool) {
	command := d.command
	e = activity.Entry{Action: string(command.Type), By: a.By, Reason: a.Reason, OrderID: o.ID, Target: command.RefundID, Amount: command.Amount}
	if e.Amount != 0 {
		e.Currency = o.Currency
	}
	return e, d.refusal == nil && !d.repeated && (command.RefundID != "" || a != actor{})
}
