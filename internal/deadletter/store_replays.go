package deadletter

import (
	"fmt"
	"slices"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

// These follow replays to their end. A condition such as "job_id <> 0" that looks redundant lets the database use a
// partial index.

// findWaitingReplays gives a job's next replays that have no fate, above the letter after.
func findWaitingReplays(db *gorm.DB, jobID, after int64) (replays []sentReplay, err error) {
	// An operator may have deleted the letter. Its replay is still counted as waiting.
	err = db.Raw(`SELECT a.id AS action_id, a.letter_id AS id, a.acted_at AS closed_at,
			l.order_id, l.exact_id, l.cause, l.unrelated, l.amount, l.ordered_at, l.fingerprint
		FROM (SELECT id, letter_id, acted_at FROM dead_letter_actions
			WHERE job_id = ? AND job_id <> 0 AND fate = '' AND letter_id > ? ORDER BY letter_id LIMIT ?) AS a
		LEFT JOIN dead_letters AS l ON l.id = a.letter_id ORDER BY a.letter_id`, jobID, after, rowsPerStatement).Scan(&replays).Error
	if err != nil {
		return nil, fmt.Errorf("list the replays of job %d: %w", jobID, err)
	}
	return replays, nil
}

// findLaterLetters gives, for each replayed letter's id, the later letters that name it or bear its order's id.
// It leaves out deferred replays, which are still on their way.
func findLaterLetters(db *gorm.DB, replays []sentReplay) (map[int64][]letter, error) {
	ids, orderIDs := make([]int64, len(replays)), make([]string, 0, len(replays))
	for i, r := range replays {
		if ids[i] = r.Letter.ID; r.Letter.OrderID != "" {
			orderIDs = append(orderIDs, r.Letter.OrderID)
		}
	}
	const columns = "id, order_id, replay_of, from_job, joined_to, unrelated, amount, ordered_at"
	var found []letter
	err := db.Raw(`SELECT `+columns+` FROM dead_letters WHERE replay_of IN ? AND replay_of <> 0 AND cause <> ?
		UNION SELECT `+columns+` FROM dead_letters WHERE order_id IN ? AND id NOT IN ? AND cause <> ?
		ORDER BY id`, ids, CauseDeferred, orderIDs, ids, CauseDeferred).Scan(&found).Error
	if err != nil {
		return nil, fmt.Errorf("look for replays that came back: %w", err)
	}
	later := map[int64][]letter{}
	for _, l := range found {
		for _, r := range replays {
			if earlier := r.Letter; l.shownAs() > earlier.ID && l.OrderID == earlier.OrderID || l.ReplayOf == earlier.ID {
				later[earlier.ID] = append(later[earlier.ID], l)
			}
		}
	}
	return later, nil
}

// findCameBackAs gives the id of the letter in which a letter's replay ended, or 0.
func findCameBackAs(db *gorm.DB, id int64) (int64, error) {
	var l letter
	err := db.Where("replay_of = ? AND replay_of <> 0 AND cause <> ?", id, CauseDeferred).Order("id").Limit(1).Find(&l).Error
	return l.shownAs(), err
}

// lockJob reads a job, and keeps other transactions from changing it.
func lockJob(tx *gorm.DB, id int64) (job, error) {
	if err := tx.Exec("UPDATE dead_letter_jobs SET credit = credit WHERE id = ?", id).Error; err != nil {
		return job{}, err
	}
	return findJob(tx, id)
}

// setFates stores the replays' fates, and returns those that had none yet.
func setFates(tx *gorm.DB, replays []sentReplay) ([]sentReplay, error) {
	if len(replays) == 0 {
		return nil, nil
	}
	var changed []int64
	err := tx.Raw(`UPDATE dead_letter_actions SET fate = new_fate FROM ? AS new WHERE id = new_id AND fate = '' RETURNING id`,
		database.Rows(replays,
			database.Int64("new_id", func(r sentReplay) int64 { return r.ActionID }),
			database.Text("new_fate", func(r sentReplay) string { return r.fate }),
		)).Scan(&changed).Error
	return slices.DeleteFunc(slices.Clone(replays), func(r sentReplay) bool { return !slices.Contains(changed, r.ActionID) }), err
}

// linkReturns names the replay and the job in a letter that came back, if its own record did not.
func linkReturns(tx *gorm.DB, jobID int64, replays []sentReplay) error {
	returns := slices.DeleteFunc(slices.Clone(replays), func(r sentReplay) bool { return r.cameBackAs == 0 })
	if len(returns) == 0 {
		return nil
	}
	return tx.Exec(`UPDATE dead_letters SET replay_of = earlier_id, from_job = ? FROM ? AS new WHERE id = new_id AND replay_of = 0`,
		jobID, database.Rows(returns,
			database.Int64("new_id", func(r sentReplay) int64 { return r.cameBackAs }),
			database.Int64("earlier_id", func(r sentReplay) int64 { return r.Letter.ID }),
		)).Error
}

// saveReplayCounts stores the counts and the credit in j, and returns the job as it is then. came_back is counted
// afresh, because the last release has kept a count of its own there.
func saveReplayCounts(tx *gorm.DB, j job) (job, error) {
	err := tx.Exec(`UPDATE dead_letter_jobs SET paid = ?, declined = ?, handed_over = ?, credit = ?,
		came_back = (SELECT count(*) FROM dead_letter_actions WHERE job_id = ? AND job_id <> 0 AND fate = ?) WHERE id = ?`,
		j.Paid, j.Declined, j.HandedOver, j.Credit, j.ID, fateCameBack, j.ID).Error
	if err != nil {
		return j, err
	}
	return findJob(tx, j.ID)
}

func findEndedJobsThatWait(db *gorm.DB) (jobs []job, err error) {
	err = db.Where("action = ? AND ended_at <> 0 AND done > paid + declined + handed_over + came_back", actionReplay).Order("id DESC").Find(&jobs).Error
	return jobs, err
}
