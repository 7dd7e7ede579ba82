package deadletter

import (
	"fmt"
	"slices"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
)

const (
	// oldLettersSQL must stay the same as the condition of the partial index dead_letters_to_adopt.
	oldLettersSQL = "join_key = '' AND (state = 'open' OR NOT " + isOrderSQL + ")"
	// joinColumns are the columns that joinAndHold reads.
	joinColumns = "join_key, state, cause, order_id, exact_id, unrelated, amount, ordered_at"
)

// insertLetters stores letters with their records, and returns the joinColumns of those that are new. It skips a
// letter whose fingerprint is already stored, which is a redelivery. Any other conflict is an error.
func insertLetters(tx *gorm.DB, batch []incoming) (added []letter, err error) {
	if err := insertRecords(tx, batch); err != nil {
		return nil, err
	}
	err = tx.Raw(`INSERT INTO dead_letters (fingerprint, state, order_id, cause, error, amount, currency, in_doubt, unrelated,
			attempts, replays, kafka_partition, kafka_offset, size, ordered_at, dead_at, from_job, from_turn, join_key, exact_id, replay_of)
		SELECT `+database.Names(letterColumns...)+`, coalesce((SELECT id FROM dead_letters WHERE fingerprint = new.replayed), 0)
		FROM ? AS new WHERE true ON CONFLICT (fingerprint) DO NOTHING
		RETURNING `+joinColumns, database.Rows(batch, append(slices.Clip(letterColumns), replayedColumn)...)).Scan(&added).Error
	return added, err
}

var replayedColumn = database.Text("replayed", func(a incoming) string { return a.replayed })

var letterColumns = []database.Column[incoming]{
	database.Text("fingerprint", func(a incoming) string { return a.Fingerprint }),
	database.Text("state", func(a incoming) string { return a.State }),
	database.Text("order_id", func(a incoming) string { return a.OrderID }),
	database.Text("cause", func(a incoming) string { return a.Cause }),
	database.Text("error", func(a incoming) string { return a.Error }),
	database.Int64("amount", func(a incoming) int64 { return a.Amount }),
	database.Text("currency", func(a incoming) string { return a.Currency }),
	database.Bool("in_doubt", func(a incoming) bool { return a.InDoubt }),
	database.Bool("unrelated", func(a incoming) bool { return a.Unrelated }),
	database.Int64("attempts", func(a incoming) int64 { return int64(a.Attempts) }),
	database.Int64("replays", func(a incoming) int64 { return int64(a.Replays) }),
	database.Int64("kafka_partition", func(a incoming) int64 { return int64(a.Partition) }),
	database.Int64("kafka_offset", func(a incoming) int64 { return a.Offset }),
	database.Int64("size", func(a incoming) int64 { return int64(a.Size) }),
	database.Int64("ordered_at", func(a incoming) int64 { return int64(a.OrderedAt) }),
	database.Int64("dead_at", func(a incoming) int64 { return int64(a.DeadAt) }),
	database.Int64("from_job", func(a incoming) int64 { return a.FromJob }),
	database.Int64("from_turn", func(a incoming) int64 { return a.FromTurn }),
	database.Text("join_key", func(a incoming) string { return a.JoinKey }),
	database.Text("exact_id", func(a incoming) string { return a.ExactID }),
}

func insertRecords(tx *gorm.DB, batch []incoming) error {
	return tx.Exec(`INSERT INTO dead_letter_records (fingerprint, encoded)
		SELECT * FROM ? AS new WHERE true ON CONFLICT (fingerprint) DO NOTHING`, database.Rows(batch,
		database.Text("fingerprint", func(a incoming) string { return a.Fingerprint }),
		database.Text("encoded", func(a incoming) string { return a.encoded }),
	)).Error
}

// catchUpSequence moves the sequence of ids past the highest id, in case the database was moved without its sequences.
// Otherwise a new letter would clash with an old one, or get a low id and pass for one that a dry run has shown.
// If this database user may not move the sequence, the clash shows up as a refused row: see insertOrSplit.
func catchUpSequence(tx *gorm.DB) error {
	if tx.Name() != "postgres" {
		return nil
	}
	// A sequence shows no last value until it is first used after a restart. Drawing a value then tells where it is.
	return tx.Exec(`SELECT setval(name, highest)
		FROM (SELECT CAST(pg_get_serial_sequence('dead_letters', 'id') AS regclass) AS name, max(id) AS highest FROM dead_letters) AS ids
		WHERE CASE WHEN highest IS NOT NULL AND has_sequence_privilege(name, 'SELECT') AND has_sequence_privilege(name, 'UPDATE')
			THEN highest > coalesce(pg_sequence_last_value(name), nextval(name)) END`).Error
}

// joinToOldest marks every open row that shares a join key with one of rows as joined to the oldest letter with that
// key. An order's record joins only an open letter. A record that was refused on sight joins its letter in any state.
// It returns the rows that it marked, with JoinedTo, Cause, Error and InDoubt.
func joinToOldest(tx *gorm.DB, rows []letter) (joined []letter, err error) {
	keys := make([]string, len(rows))
	for i, l := range rows {
		keys[i] = l.JoinKey
	}
	err = tx.Raw(`UPDATE dead_letters SET state = ?, joined_to = oldest_id, closed_at = ?
		FROM (SELECT join_key AS oldest_key, min(id) AS oldest_id FROM dead_letters
			WHERE join_key IN ? AND (state = ? OR NOT `+isOrderSQL+`) GROUP BY join_key) AS oldest
		WHERE join_key = oldest_key AND id <> oldest_id AND state = ?
		RETURNING joined_to, cause, error, in_doubt`, stateJoined, database.NowMillis(tx), keys, stateOpen, stateOpen).Scan(&joined).Error
	if err != nil {
		return nil, fmt.Errorf("join dead letters: %w", err)
	}
	return joined, nil
}

func findUnclaimedByJoinKey(db *gorm.DB, now millis.Time, keys []string) (open []letter, err error) {
	err = unclaimed(db, now).Where("join_key IN ?", keys).Find(&open).Error
	return open, err
}

// findOldLetters gives the oldest letters that still need a join key.
func findOldLetters(db *gorm.DB) (batch []letter, err error) {
	if err := db.Where(oldLettersSQL).Order("id").Limit(rowsPerStatement).Find(&batch).Error; err != nil {
		return nil, fmt.Errorf("list the dead letters of an earlier release: %w", err)
	}
	return batch, nil
}

// setJoinKeys stores the join keys of the letters that have none yet, and returns the joinColumns of those letters.
func setJoinKeys(tx *gorm.DB, batch []letter) (keyed []letter, err error) {
	err = tx.Raw(`UPDATE dead_letters SET join_key = new_key FROM ? AS new WHERE id = new_id AND join_key = ''
		RETURNING `+joinColumns, database.Rows(batch,
		database.Int64("new_id", func(l letter) int64 { return l.ID }),
		database.Text("new_key", func(l letter) string { return l.JoinKey }),
	)).Scan(&keyed).Error
	return keyed, err
}

// findOrphans gives stored records that have no letter, starting after a fingerprint.
func findOrphans(db *gorm.DB, after string, limit int) (orphans []storedRecord, err error) {
	err = db.Where("fingerprint > ?", after).
		Where("NOT EXISTS (SELECT 1 FROM dead_letters WHERE dead_letters.fingerprint = dead_letter_records.fingerprint)").
		Order("fingerprint").Limit(limit).Find(&orphans).Error
	if err != nil {
		return nil, fmt.Errorf("look for bytes without a dead letter: %w", err)
	}
	return orphans, nil
}
