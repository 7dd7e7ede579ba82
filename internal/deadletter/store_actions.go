package deadletter

import (
	"fmt"
	"slices"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
)

// The statements that claim or close a letter are guarded: their WHERE clause says what the letter must still look
// like. So of several actions that race, on any instances, one changes the row and the others get errConflict.

// markReplayed closes those of the letters that are open and unclaimed, and returns them.
func markReplayed(tx *gorm.DB, ids []int64, now millis.Time) (closed []letter, err error) {
	err = tx.Raw(`UPDATE dead_letters SET state = ?, closed_at = ?, claim = ''
		WHERE id IN ? AND state = ? AND claimed_until < ? RETURNING ?`,
		stateReplayed, now, ids, stateOpen, now, database.ColumnsOf(letter{})).Scan(&closed).Error
	return closed, err
}

// claimLetter claims an open letter that is unclaimed, or is already claimed with this token.
func claimLetter(tx *gorm.DB, id int64, token string, now, until millis.Time) (letter, error) {
	var claimed []letter
	err := tx.Raw(`UPDATE dead_letters SET claim = ?, claimed_until = ?
		WHERE id = ? AND state = ? AND (claimed_until < ? OR claim = ?) RETURNING ?`,
		token, until, id, stateOpen, now, token, database.ColumnsOf(letter{})).Scan(&claimed).Error
	if err != nil {
		return letter{}, err
	}
	if len(claimed) == 0 {
		return letter{}, whyUnchanged(tx, id)
	}
	return claimed[0], nil
}

// markClosed stores the final state in l, if the letter is still open and its claim is still as in l.
func markClosed(tx *gorm.DB, l letter) error {
	closed := tx.Exec(`UPDATE dead_letters SET state = ?, closed_at = ?, in_doubt = ?, payment = ?
		WHERE id = ? AND state = ? AND claim = ? AND claimed_until = ?`,
		l.State, l.ClosedAt, l.InDoubt, l.Payment, l.ID, stateOpen, l.Claim, l.ClaimedUntil)
	if closed.Error == nil && closed.RowsAffected == 0 {
		return whyUnchanged(tx, l.ID)
	}
	return closed.Error
}

// whyUnchanged returns the error for a guarded update that changed nothing.
func whyUnchanged(db *gorm.DB, id int64) error {
	l, err := findLetter(db, id)
	switch {
	case err != nil:
		return err
	case l.State == stateOpen:
		return fmt.Errorf("dead letter %d is being discarded or resolved: %w", id, errConflict)
	default:
		return fmt.Errorf("dead letter %d is already %s: %w", id, l.State, errConflict)
	}
}

// expireClaim frees a letter but leaves the claim's token in it. The action's call may have reached the provider, and
// the token tells the reconciler to find out.
func expireClaim(tx *gorm.DB, l letter) error {
	return tx.Exec("UPDATE dead_letters SET claimed_until = 0 WHERE id = ? AND claim = ?", l.ID, l.Claim).Error
}

// clearClaim removes the token of an expired claim, unless the letter has been claimed again since l was read.
func clearClaim(tx *gorm.DB, l letter) error {
	return tx.Exec("UPDATE dead_letters SET claim = '' WHERE id = ? AND state = ? AND claim = ? AND claimed_until = ?",
		l.ID, stateOpen, l.Claim, l.ClaimedUntil).Error
}

// setCause changes an open letter's cause, error and doubt. It records when each changed, so that a job can leave
// out a letter that matched its filter only after the dry run.
//
// It also clears unrelated. Only the letter of a payment gets a new cause, so if its record was undecodable when it
// came, it has been decoded since.
func setCause(tx *gorm.DB, id int64, cause, description string, inDoubt bool) error {
	return tx.Model(&letter{}).Where("id = ? AND state = ?", id, stateOpen).Updates(map[string]any{
		"cause": cause, "error": description, "in_doubt": inDoubt, "unrelated": false,
		"cause_changed_at": gorm.Expr("CASE WHEN cause = ? THEN cause_changed_at ELSE ? END", cause, database.NowMillis(tx)),
		"doubt_changed_at": gorm.Expr("CASE WHEN in_doubt = ? THEN doubt_changed_at ELSE ? END", inDoubt, database.NowMillis(tx)),
	}).Error
}

// setCauseIfUnchanged is setCause, but does nothing if the letter's claim, cause or doubt has changed since l was read.
func setCauseIfUnchanged(tx *gorm.DB, l letter, cause, description string, inDoubt bool) error {
	unchanged := tx.Where("claim = ? AND claimed_until = ? AND cause = ? AND in_doubt = ?", l.Claim, l.ClaimedUntil, l.Cause, l.InDoubt)
	return setCause(unchanged, l.ID, cause, description, inDoubt)
}

func markInDoubt(tx *gorm.DB, ids []int64) error {
	for chunk := range slices.Chunk(ids, rowsPerStatement) {
		err := tx.Exec("UPDATE dead_letters SET in_doubt = ?, doubt_changed_at = ? WHERE id IN ? AND state = ? AND NOT in_doubt",
			true, database.NowMillis(tx), chunk, stateOpen).Error
		if err != nil {
			return err
		}
	}
	return nil
}

func markRowRefused(tx *gorm.DB, id int64) error {
	return tx.Exec("UPDATE dead_letters SET cause = 'row_refused' WHERE id = ?", id).Error
}

// insertAction stores a new action and returns its id.
func insertAction(tx *gorm.DB, act action) (id int64, err error) {
	act.ID = 0 // a transaction that is run again passes the id that its first run got
	err = tx.Create(&act).Error
	return act.ID, err
}

func insertActions(tx *gorm.DB, actions []action) error { return tx.Create(&actions).Error }

// saveAction updates an action that has an id, and inserts one that has none.
func saveAction(tx *gorm.DB, act action) error { return tx.Save(&act).Error }

func setActionResult(tx *gorm.DB, act action, result string) error {
	return tx.Model(&act).Update("result", result).Error
}
