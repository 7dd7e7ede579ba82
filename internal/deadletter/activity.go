package deadletter

import (
	"strconv"

	"gorm.io/gorm"

	"example.com/payonce/internal/activity"
)

var activityLog = activity.Log{Table: "dead_letter_activity", Path: "/v1/activity/dead-letters"}

// logAction records what a person has done to one letter. A job has one entry for all its letters, and what the
// service does by itself has none.
func logAction(tx *gorm.DB, l letter, act action, outcome string) error {
	if act.JobID != 0 || act.deferred || act.Action == actionReconcile {
		return nil
	}
	if act.Action == actionResolve {
		act.Action = "resolve_letter"
	}
	return activityLog.Add(tx, activity.Entry{
		At: act.At, Action: act.Action, By: act.By, Reason: act.Reason,
		Target: strconv.FormatInt(l.ID, 10), OrderID: l.OrderID, Amount: l.Amount, Currency: l.Currency, Outcome: outcome,
	})
}

// logJob records that a person has started or stopped a job.
func logJob(tx *gorm.DB, j job, act action) error {
	return activityLog.Add(tx, activity.Entry{
		At: act.At, Action: act.Action, By: act.By, Reason: act.Reason, Target: strconv.FormatInt(j.ID, 10), Count: j.Total,
	})
}
