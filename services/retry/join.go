package retry

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/retrytopic"
)

// A rewind, a deleted consumer group or a second producer can bring one order to the dead-letter topic many times.
// Every record gets a row, so that its bytes are kept and a repeated delivery is recognised. A row whose join key an
// older letter has already is marked as joined to that letter, and is in no list or total.

const (
	// toAdoptSQL is also the condition of the index dead_letters_to_adopt.
	toAdoptSQL = "join_key = '' AND (state = 'open' OR NOT " + isOrderSQL + ")"
	// admitColumns are those that admit reads.
	admitColumns = "join_key, state, cause, order_id, exact_id, unrelated, amount, ordered_at"
)

// HoldFunc marks orders as held within tx, as [Work] does.
type HoldFunc func(tx *gorm.DB, ids []string) error

// digest is a short name for a list of values.
func digest(values ...any) string {
	hash := sha256.New()
	for _, value := range values {
		_, _ = fmt.Fprintf(hash, "%q,", fmt.Sprint(value))
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// orderKey is the same for all the records of one order.
func orderKey(l letter) string { return digest("order", l.workID(), l.Amount, l.Currency) }

// refusedKey is the same each time that one record is read and refused. The id in such a record proves nothing, so
// the key goes by where the record came from and by its bytes.
func refusedKey(l letter, record *kgo.Record) string {
	origin := retrytopic.ParseHeaders(record.Headers).Origin
	if origin == "" { // it was written straight to the dead-letter topic
		return l.Fingerprint
	}
	return digest("refused", origin, l.Replays, sha256.Sum256(record.Key), sha256.Sum256(record.Value))
}

// lockLetters makes the transactions that add letters or start jobs take turns, as all writers do on SQLite. Two
// instances then cannot each open a letter for one order, and ids become visible in ascending order.
func lockLetters(tx *gorm.DB) error {
	if tx.Name() != "postgres" {
		return nil
	}
	return tx.Exec("SELECT pg_advisory_xact_lock(CAST(CAST('dead_letters' AS regclass) AS bigint))").Error
}

// admit takes rows that have just been given a join key. It joins each to the oldest letter with that key, if there is
// one, and holds the orders of the open rows. It returns how many were not joined. The caller has called lockLetters.
func admit(tx *gorm.DB, rows []letter, hold HoldFunc) (int, error) {
	if len(rows) == 0 {
		return 0, nil
	}
	keys := make([]string, len(rows))
	for i, l := range rows {
		keys[i] = l.JoinKey
	}
	// An order's record joins only an open letter. A refused record joins its letter in any state.
	var joined []letter
	err := tx.Raw(`UPDATE dead_letters SET state = ?, joined_to = eldest_id, closed_at = ?
		FROM (SELECT join_key AS eldest_key, min(id) AS eldest_id FROM dead_letters
			WHERE join_key IN ? AND (state = ? OR NOT `+isOrderSQL+`) GROUP BY join_key) AS eldest
		WHERE join_key = eldest_key AND id <> eldest_id AND state = ?
		RETURNING joined_to, cause, error, in_doubt`, stateJoined, database.NowMillis(tx), keys, stateOpen, stateOpen).Scan(&joined).Error
	if err != nil {
		return 0, fmt.Errorf("join dead letters: %w", err)
	}
	if err := passOnDoubt(tx, joined); err != nil {
		return 0, err
	}
	needsNoHold := func(l letter) bool { return l.State != stateOpen || l.Cause == deadletter.CauseDeferred }
	if ids := workIDs(slices.DeleteFunc(slices.Clone(rows), needsNoHold)); len(ids) > 0 {
		if err := hold(tx, ids); err != nil {
			return 0, fmt.Errorf("hold the orders of dead letters: %w", err)
		}
	}
	return max(len(rows)-len(joined), 0), nil
}

// passOnDoubt gives a letter the warnings that came with the records that joined it.
func passOnDoubt(tx *gorm.DB, joined []letter) error {
	var doubted []int64
	for _, l := range joined {
		if needsPerson(l.Cause) {
			if err := diagnose(tx, l.JoinedTo, l.Cause, l.Error, true); err != nil {
				return err
			}
		} else if l.InDoubt {
			doubted = append(doubted, l.JoinedTo)
		}
	}
	for chunk := range slices.Chunk(doubted, rowsPerStatement) {
		err := tx.Exec("UPDATE dead_letters SET in_doubt = ?, doubt_changed_at = ? WHERE id IN ? AND state = ? AND NOT in_doubt",
			true, database.NowMillis(tx), chunk, stateOpen).Error
		if err != nil {
			return err
		}
	}
	return nil
}

// AdoptLetters brings the letters that the first release stored under today's rules: each order keeps one open letter,
// and is held. Setup calls it before any consumer can charge such an order. The service calls it again as it works,
// since an old process may be storing letters beside it.
func AdoptLetters(ctx context.Context, db *database.DB, hold HoldFunc) error {
	for {
		var batch []letter
		err := db.WithContext(ctx).Where(toAdoptSQL).Order("id").Limit(rowsPerStatement).Find(&batch).Error
		if err != nil {
			return fmt.Errorf("list the dead letters of an earlier release: %w", err)
		}
		if len(batch) == 0 {
			return nil
		}
		for i := range batch {
			if batch[i].JoinKey, err = keyOfStored(db.WithContext(ctx), batch[i]); err != nil {
				return err
			}
		}
		err = db.Write(ctx, func(tx *gorm.DB) error {
			if err := lockLetters(tx); err != nil {
				return err
			}
			var keyed []letter
			err := tx.Raw(`UPDATE dead_letters SET join_key = new_key FROM ? AS new WHERE id = new_id AND join_key = ''
				RETURNING `+admitColumns, database.Rows(batch,
				database.Int64("new_id", func(l letter) int64 { return l.ID }),
				database.Text("new_key", func(l letter) string { return l.JoinKey }),
			)).Scan(&keyed).Error
			if err == nil {
				_, err = admit(tx, keyed, hold)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("adopt the dead letters of an earlier release: %w", err)
		}
	}
}

func keyOfStored(db *gorm.DB, l letter) (string, error) {
	if l.isOrder() {
		return orderKey(l), nil
	}
	var rows []storedRecord
	if err := db.Find(&rows, "fingerprint = ?", l.Fingerprint).Error; err != nil {
		return "", fmt.Errorf("load the bytes of dead letter %d: %w", l.ID, err)
	}
	if len(rows) == 0 { // an operator has deleted them
		return l.Fingerprint, nil
	}
	raw, err := parseRecord([]byte(rows[0].Encoded))
	return refusedKey(l, raw.kafka()), err
}

func (o *office) adopt(ctx context.Context) error { return AdoptLetters(ctx, o.db, o.work.Hold) }

// target is the letter that an action on id is meant for: that letter itself, or the one that it has joined.
func (o *office) target(ctx context.Context, id int64) (letter, error) {
	if err := o.adopt(ctx); err != nil {
		return letter{}, err
	}
	for {
		l, err := findLetter(o.db.WithContext(ctx), id)
		if err != nil || l.State != stateJoined {
			return l, err
		}
		id = l.JoinedTo // always lower
	}
}
