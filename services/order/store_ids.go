package order

import (
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"example.com/payonce/internal/database"
)

// Lists are paged by id, so an order must never commit after one with a higher id: a reader might be past it already.
//
// A transaction that stores orders therefore takes its turn. It advances the one row of order_clock, makes its ids from the
// new tick, and keeps that row locked until it commits. A tick is the database's Unix time in 4,096ths of a millisecond,
// which is what a UUIDv7 begins with. No instance's clock counts, and ticks go up even if the database's is set back.

const (
	advanceClock = `
		INSERT INTO order_clock VALUES (1, ? * 4096)
		ON CONFLICT (one) DO UPDATE SET tick = CASE WHEN excluded.tick > order_clock.tick THEN excluded.tick ELSE order_clock.tick + 1 END`

	// maxTurnPause is how long an instance that freezes during its turn holds up the others. PostgreSQL then ends
	// its connection, which rolls its orders back. None of them has been answered yet.
	maxTurnPause = "2s"

	postgresTurn = advanceClock + `
		RETURNING regexp_replace(lpad(to_hex(tick), 15, '0'), '(.{8})(.{4})', '\1-\2-7') AS id_prefix,
			timestamptz 'epoch' + tick / 4096 * interval '1 millisecond' AS created_at,
			set_config('idle_in_transaction_session_timeout', '` + maxTurnPause + `', true)`
	sqliteTurn = `
		SELECT printf('%08x-%04x-7%03x', tick >> 28, (tick >> 12) & 65535, tick & 4095) AS id_prefix,
			strftime('%Y-%m-%d %H:%M:%f+00:00', tick / 4096 / 1000.0, 'unixepoch') AS created_at
		FROM order_clock`
)

// idPrefixLength covers the time in a UUIDv7, and its version.
const idPrefixLength = len("01a2ab40-e0d3-7220")

// beginIDs gives each order the random end of its id. The orders of a turn share the rest, so this keeps them in order of arrival.
func beginIDs(orders []order) {
	ends := make([]string, len(orders))
	for i := range ends {
		ends[i] = uuid.NewString()[idPrefixLength:]
	}
	slices.Sort(ends)
	for i, end := range ends {
		orders[i].ID = end
	}
}

// finishIDs takes created_at from each id, so that the order of ids is the order of times and one index serves both.
func finishIDs(orders []order, idPrefix string) {
	for i := range orders {
		o := &orders[i]
		o.ID = idPrefix + o.ID
		o.CreatedAt = timestamp(time.Unix(uuid.MustParse(o.ID).Time().UnixTime()).UTC())
	}
}

// insertInTurn runs an INSERT that reads id_prefix and created_at from the table "turn". It returns that prefix,
// and how many rows were inserted. On PostgreSQL it is all one statement, so that a turn costs no round trip.
func insertInTurn(tx *gorm.DB, insert clause.Expr) (idPrefix string, inserted int, err error) {
	now := database.NowMillis(tx)
	if tx.Name() == "postgres" {
		query := tx.Raw(`WITH turn AS (`+postgresTurn+`), inserted AS (? RETURNING 1) SELECT id_prefix, (SELECT count(*) FROM inserted) FROM turn`, now, insert)
		err = database.Each(query, func() {}, &idPrefix, &inserted)
		return idPrefix, inserted, err
	}
	if err := tx.Exec(advanceClock, now).Error; err != nil {
		return "", 0, fmt.Errorf("advance the clock: %w", err)
	}
	query := tx.Raw(`WITH turn AS (`+sqliteTurn+`) ? RETURNING substr(id, 1, ?)`, insert, idPrefixLength)
	err = database.Each(query, func() { inserted++ }, &idPrefix)
	return idPrefix, inserted, err
}
