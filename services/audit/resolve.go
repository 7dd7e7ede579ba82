package audit

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/text"
)

const maxReasonBytes = 1000

var activityLog = activity.Log{Table: "audit_activity", Path: "/v1/activity/audit"}

// ResolveRequest is the body of POST /v1/audit/findings/{id}/resolve.
type ResolveRequest struct {
	By     string `json:"by"`
	Reason string `json:"reason"`
	// Amount, if set, is the money at risk that the caller saw. The request is refused if more is at risk now.
	Amount *int64 `json:"amount,omitempty"`
}

func (req *ResolveRequest) clean() *httpserve.Problem {
	const status = http.StatusUnprocessableEntity
	for _, field := range []struct {
		name  string
		value *string
		most  int
	}{{"by", &req.By, maxIDBytes}, {"reason", &req.Reason, maxReasonBytes}} {
		if *field.value = strings.TrimSpace(*field.value); *field.value == "" {
			return httpserve.FieldProblem(status, field.name, errors.New("is required"))
		}
		if err := text.Check(*field.value, field.most); err != nil {
			return httpserve.FieldProblem(status, field.name, err)
		}
	}
	if req.Amount != nil && *req.Amount < 0 {
		return httpserve.FieldProblem(status, "amount", errors.New("must be the finding's amount, which is never negative"))
	}
	return nil
}

// postResolve works on any instance, and changes no order's record. The judge goes on as before, and saveFindings
// compares each new verdict with what was resolved.
func (s *Service) postResolve(w http.ResponseWriter, r *http.Request) (any, error) {
	wanted, ok := parseFindingID(r.PathValue("id"))
	if !ok {
		return nil, errNoFinding
	}
	var req ResolveRequest
	if p := httpserve.DecodeJSON(w, r, &req); p != nil {
		return nil, p
	}
	if p := req.clean(); p != nil {
		return nil, p
	}
	var f Finding
	err := s.store.db.Write(r.Context(), func(tx *gorm.DB) (err error) {
		f, err = resolve(tx, wanted, req)
		return err
	})
	if err == nil {
		s.log.InfoContext(r.Context(), "finding resolved", "id", f.ID, "order_id", f.OrderID, "by", req.By, "reason", req.Reason)
	}
	return f, err
}

func resolve(tx *gorm.DB, wanted Finding, req ResolveRequest) (f Finding, err error) {
	if err := lockFindings(tx); err != nil {
		return f, err
	}
	ofOrder, err := findOfOrder(tx, wanted.OrderID)
	if err != nil {
		return f, err
	}
	i := slices.IndexFunc(ofOrder, wanted.same)
	if i < 0 {
		return f, errNoFinding
	}
	switch f = ofOrder[i]; {
	case f.Resolution != nil:
		return f, &httpserve.Problem{Status: http.StatusConflict, Detail: fmt.Sprintf("%s resolved this finding already, at %s: %s",
			text.Clean(f.Resolution.By, maxIDBytes), f.Resolution.At.Format(time.RFC3339), text.Clean(f.Resolution.Reason, maxReasonBytes))}
	case req.Amount != nil && f.Amount > *req.Amount:
		return f, &httpserve.Problem{Status: http.StatusConflict, Field: "amount", Detail: fmt.Sprintf("%s is at risk now, not %s: look at the finding again",
			money.Format(f.Amount, f.Currency), money.Format(*req.Amount, f.Currency))}
	}

	now := millis.Now()
	f.State, f.Resolution = stateResolved, &Resolution{By: req.By, Reason: req.Reason, At: now.Time()}
	stillOpen := slices.DeleteFunc(ofOrder, func(other Finding) bool { return other.same(f) || other.State != stateOpen })
	if err := closeFinding(tx, f, stillOpen); err != nil {
		return f, err
	}
	return f, activityLog.Add(tx, activity.Entry{
		At: now, Action: "resolve_finding", By: req.By, Reason: req.Reason,
		OrderID: f.OrderID, Target: f.ID, Amount: f.Amount, Currency: f.Currency, Outcome: f.Kind,
	})
}
