package deadletter

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/text"
	"example.com/payonce/retrytopic"
)

// ReleaseOldReplay lifts the hold on a record's order if a process of the first release has replayed it, and reports
// whether it did. Call it for a record that is about to become a dead letter.
//
// That release knows nothing of holds. During a rolling upgrade it can replay a letter whose order a newer process has
// held, and the replay would come back untried.
func ReleaseOldReplay(ctx context.Context, db *database.DB, work Work, record *kgo.Record) (released bool, err error) {
	replays := retrytopic.ParseHeaders(record.Headers).Replays
	if replays == 0 {
		return false, nil
	}
	about, err := work.Describe(ctx, record)
	if err != nil || !about.Pending {
		return false, err
	}
	err = db.Write(ctx, func(tx *gorm.DB) error {
		var newest letter
		err := tx.Where("order_id = ? AND state <> ? AND "+isOrderSQL, text.Clean(about.ID, maxNameBytes), stateJoined).
			Order("id DESC").Limit(1).Find(&newest).Error
		if err != nil {
			return err
		}
		// A rewind brings back earlier replays, which must meet the hold. So only the newest letter's replay counts.
		isItsReplay := newest.State == stateReplayed && newest.Replays+1 == replays && newest.Cause != CauseDeferred
		// A newer process names the letter in its replay, and has lifted the hold itself.
		isOld := string(retrytopic.Header(record.Headers, replayOfHeader)) != newest.Fingerprint
		if released = isItsReplay && isOld; !released {
			return nil
		}
		return work.Release(tx, []string{newest.workID()})
	})
	if err != nil {
		return false, fmt.Errorf("release the order of an earlier release's replay: %w", err)
	}
	return released, nil
}
