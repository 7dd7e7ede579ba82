package deadletter

import (
	"context"
	"embed"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/text"
)

//go:embed migrations
var migrations embed.FS

const (
	// migrationOwner is the name under which the database records the version of these tables, so it must not change.
	migrationOwner = "retry"

	// rowsPerStatement keeps a statement within SQLite's limit on values.
	rowsPerStatement = 500

	// isOrderSQL is letter.isOrder for a query.
	isOrderSQL = "(NOT unrelated AND (amount <> 0 OR ordered_at <> 0))"
)

// Migrate creates or upgrades the tables of the dead letters.
func Migrate(ctx context.Context, db *database.DB) error {
	return db.Migrate(ctx, migrationOwner, migrations)
}

// Tables names the tables of the dead letters, for package preflight.
func Tables() database.Tables {
	return database.Tables{Service: migrationOwner, Migrations: migrations}
}

// lockLetters makes the transactions that add letters or start jobs run one at a time, as all writers do on SQLite.
// So two instances cannot each open a letter for one order, and ids become visible in ascending order.
func lockLetters(tx *gorm.DB) error {
	if tx.Name() != "postgres" {
		return nil
	}
	return tx.Exec("SELECT pg_advisory_xact_lock(CAST(CAST('dead_letters' AS regclass) AS bigint))").Error
}

// letters starts a query for the letters in a state that match f.
func letters(db *gorm.DB, state string, f filter) *gorm.DB {
	q := db.Model(&letter{})
	if state == stateAny {
		q = q.Where("state <> ?", stateJoined)
	} else {
		q = q.Where("state = ?", state)
	}
	if f.Cause != "" {
		q = q.Where("cause = ?", f.Cause)
	}
	if f.OrderID != "" {
		// Another producer's id may be any text, so one that a letter bears is taken as it is.
		q = q.Where("order_id = coalesce((SELECT order_id FROM dead_letters WHERE order_id = ? LIMIT 1), ?)", f.OrderID, text.PastedID(f.OrderID))
	}
	if f.Since != 0 {
		q = q.Where("dead_at >= ?", f.Since)
	}
	if f.Until != 0 {
		q = q.Where("dead_at < ?", f.Until)
	}
	if f.FromJob != 0 {
		q = q.Where("from_job = ? AND from_job <> 0 AND cause <> ?", f.FromJob, CauseDeferred)
	}
	if f.job != 0 {
		q = q.Where("id IN (SELECT letter_id FROM dead_letter_actions WHERE job_id = ? AND job_id <> 0)", f.job)
	}
	if f.InDoubt != nil {
		q = q.Where("in_doubt = ?", *f.InDoubt)
	}
	return q
}

// unclaimed starts a query for the open letters that nobody is acting on.
func unclaimed(db *gorm.DB, now millis.Time) *gorm.DB {
	return letters(db, stateOpen, filter{}).Where("claimed_until < ?", now)
}

func findLetter(db *gorm.DB, id int64) (letter, error) {
	var l letter
	err := db.Take(&l, id).Error
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return l, fmt.Errorf("dead letter %d: %w", id, errNotFound)
	}
	return l, err
}

type page struct {
	Items []letter `json:"items"`
	Next  *int64   `json:"next,string"` // null on the last page
}

// findPage gives the newest letters first. If after is not 0, it starts below that id.
func findPage(db *gorm.DB, state string, f filter, after int64, limit int) (page, error) {
	q := letters(db, state, f)
	if after != 0 {
		q = q.Where("id < ?", after)
	}
	p := page{Items: []letter{}}
	if err := q.Order("id DESC").Limit(limit + 1).Find(&p.Items).Error; err != nil {
		return p, fmt.Errorf("list dead letters: %w", err)
	}
	if len(p.Items) > limit {
		p.Items = p.Items[:limit]
		p.Next = &p.Items[limit-1].ID
	}
	return p, nil
}

func findRecord(db *gorm.DB, l letter) (rawRecord, error) {
	records, err := findRecords(db, []letter{l})
	return records[l.Fingerprint], err
}

// findRecords gives the records of the letters, by fingerprint. It fails if one is missing.
func findRecords(db *gorm.DB, of []letter) (map[string]rawRecord, error) {
	rows, err := findStoredRecords(db, of)
	if err != nil {
		return nil, err
	}
	if len(rows) != len(of) {
		return nil, fmt.Errorf("%w: dead_letter_records has the bytes of only %d of %d dead letters", database.ErrBadRow, len(rows), len(of))
	}
	records := make(map[string]rawRecord, len(rows))
	for _, row := range rows {
		if records[row.Fingerprint], err = parseRecord([]byte(row.Encoded)); err != nil {
			return nil, err
		}
	}
	return records, nil
}

func findStoredRecords(db *gorm.DB, of []letter) (rows []storedRecord, err error) {
	fingerprints := make([]string, len(of))
	for i, l := range of {
		fingerprints[i] = l.Fingerprint
	}
	if err := db.Find(&rows, "fingerprint IN ?", fingerprints).Error; err != nil {
		return nil, fmt.Errorf("load the bytes of dead letters: %w", err)
	}
	return rows, nil
}

func findActions(db *gorm.DB, letterID int64) ([]action, error) {
	actions := []action{}
	if err := db.Where("letter_id = ?", letterID).Order("id").Find(&actions).Error; err != nil {
		return nil, fmt.Errorf("load the actions on dead letter %d: %w", letterID, err)
	}
	return actions, nil
}

// findJoinedIDs gives the latest rows that have joined a letter. The condition that looks redundant lets the
// database use its partial index.
func findJoinedIDs(db *gorm.DB, letterID int64, limit int) (ids []string, err error) {
	err = db.Model(&letter{}).Where("joined_to = ? AND joined_to <> 0", letterID).Order("id DESC").Limit(limit).Pluck("id", &ids).Error
	if err != nil {
		return nil, fmt.Errorf("load the records that joined dead letter %d: %w", letterID, err)
	}
	return ids, nil
}

// findSubtotals adds up the letters that match. A subtotal's Age is the index of the first of the times that its
// letters became dead letters after.
func findSubtotals(db *gorm.DB, state string, f filter, times []millis.Time) (rows []subtotal, err error) {
	age := "CASE"
	for i, after := range times {
		age += fmt.Sprintf(" WHEN dead_at > %d THEN %d", after, i)
	}
	err = letters(db, state, f).Group("cause, in_doubt, currency, age").Select(age + ` END AS age,
		cause, in_doubt, currency, count(*) AS count, CAST(sum(amount) AS bigint) AS amount, min(dead_at) AS oldest_at`).Scan(&rows).Error
	if err != nil {
		return nil, fmt.Errorf("summarize dead letters: %w", err)
	}
	return rows, nil
}

// countOpen fills in only Count and OldestAt.
func countOpen(db *gorm.DB) (open subtotal, err error) {
	err = letters(db, stateOpen, filter{}).Select("count(*) AS count, coalesce(min(dead_at), 0) AS oldest_at").Scan(&open).Error
	return open, err
}
