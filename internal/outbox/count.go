package outbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

// A relay can count its batches, so that SQL and Kafka each show when the other has gone back in
// time. The commit that stamps a batch raises the count in SQL, and the transaction that sends the
// batch stores that count as the offset beside its token. So Kafka's count is never above
// Stamped, and never below Confirmed, unless one of the two stores has lost something.
//
// The token's text cannot hold the count: the first release refuses a longer one, and would
// send its batch again during an upgrade. That release commits the offset 0, which means no count.

// countSQL finds its row by the count, which is the primary key. While a long report keeps
// old versions of the row alive, that leads straight to the newest one.
const countSQL = `UPDATE %[1]s_count SET stamped = stamped + %[2]s, confirmed = ?, stamped_ms = ?
	WHERE stamped = ? AND (%[2]s > 0 OR confirmed <> ?) RETURNING stamped`

var errCountChanged = errors.New("the outbox's count is not the one that this relay left")

// Count is the one row of an outbox's count table.
type Count struct {
	Stamped   int64 // batches that were stamped, whether or not they arrived
	Confirmed int64 // the last one that Kafka is known to have
	StampedMs int64 // when the row last changed, in Unix milliseconds; 0 if it never has
}

// Count reads the database's count.
func (o *Outbox) Count(ctx context.Context) (Count, error) {
	return readCount(o.db.WithContext(ctx), o.table)
}

func readCount(conn *gorm.DB, table string) (c Count, err error) {
	err = conn.Raw(`SELECT stamped, confirmed, stamped_ms FROM `+table+`_count ORDER BY stamped DESC LIMIT 1`).
		Row().Scan(&c.Stamped, &c.Confirmed, &c.StampedMs)
	if err != nil {
		return c, fmt.Errorf("read the count of %s: %w", table, err)
	}
	return c, nil
}

// KafkaCount reads Kafka's count. It is 0 if Kafka has none,
// as after its offsets have expired. A commit that is under way is left out, unless ctx
// comes from kadm.RequireStable: then it is an error.
func (o *Outbox) KafkaCount(ctx context.Context, admin *kadm.Client, cfg RelayConfig) (int64, error) {
	group := cfg.Kafka.Name(o.relayID())
	positions, err := admin.FetchOffsets(ctx, group)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return 0, nil
	}
	if err = errors.Join(err, positions.Error()); err != nil {
		return 0, fmt.Errorf("read the position of group %s: %w", group, err)
	}
	position, _ := positions.Lookup(cfg.Topic, 0)
	if _, ok := parseToken(position.Metadata); !ok { // an operator who resets the group leaves an offset that is no count
		return 0, nil
	}
	return position.At, nil
}

// CountOnFrom makes the count agree with a Kafka that has the given one. No relay may be active.
func (o *Outbox) CountOnFrom(tx *gorm.DB, kafkaCount int64) error {
	return tx.Exec(`UPDATE `+o.table+`_count SET stamped = CASE WHEN stamped > ? THEN stamped ELSE ? END, confirmed = 0, stamped_ms = ?`,
		kafkaCount, kafkaCount, database.NowMillis(tx)).Error
}
