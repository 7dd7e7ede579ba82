package recovery

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/outbox"
	"example.com/payonce/retrytopic"
)

const migrationOwner = "recovery"

//go:embed migrations
var migrations embed.FS

// Migrate creates or upgrades the tables that the services share for noticing.
func Migrate(ctx context.Context, db *database.DB) error {
	return db.Migrate(ctx, migrationOwner, migrations)
}

// CheckMigrated fails unless Migrate has been run.
func CheckMigrated(ctx context.Context, db *database.DB) error {
	return db.CheckMigrated(ctx, migrationOwner, migrations)
}

// NoAlarmSQL is a condition for a statement that must not run during an alarm, even in a process that has yet to see it.
const NoAlarmSQL = `NOT EXISTS (SELECT 1 FROM recovery_alarms)`

// A Store is one service's database, and the topics that it feeds.
type Store struct {
	Service string // "order" or "payment"
	DB      *database.DB
	Outbox  *outbox.Outbox
	Waiting *outbox.Outbox // events that have yet to enter Outbox; the order service only
	Relay   outbox.RelayConfig
	Chain   retrytopic.Chain
}

// state is what a database says of itself.
type state struct {
	alarms []Alarm // of every service that uses it, the oldest first

	identity               string
	topics                 map[string]string // ids by full name
	claimedMs, recoveredMs int64
	count                  outbox.Count
}

// alarm is the one to show, or nil. What was lost says more than that it is being mended.
func (st state) alarm() *Alarm {
	for _, alarm := range st.alarms {
		if alarm.Cause != Recovering {
			return &alarm
		}
	}
	if len(st.alarms) > 0 {
		return &st.alarms[0]
	}
	return nil
}

// read takes the alarms first. If there are none, the rest is then from after the last recovery.
func (s Store) read(ctx context.Context) (st state, err error) {
	conn := s.DB.WithContext(ctx)
	var alarm Alarm
	err = database.Each(conn.Raw(`SELECT service, cause, detail, since_ms FROM recovery_alarms ORDER BY raised_ms`),
		func() { st.alarms = append(st.alarms, alarm) }, &alarm.Service, &alarm.Cause, &alarm.Detail, &alarm.SinceMs)
	var topics string
	if err == nil {
		err = conn.Raw(`SELECT identity, topics, claimed_ms, recovered_ms FROM recovery_stores WHERE service = ?`, s.Service).
			Row().Scan(&st.identity, &topics, &st.claimedMs, &st.recoveredMs)
	}
	if err == nil && topics != "" {
		err = json.Unmarshal([]byte(topics), &st.topics)
	}
	if err != nil {
		return st, fmt.Errorf("read the %s database's record of its topics: %w", s.Service, err)
	}
	st.count, err = s.Outbox.Count(ctx)
	return st, err
}

// Users names the services that have run with a database.
func Users(conn *gorm.DB) (services []string, err error) {
	err = conn.Raw(`SELECT service FROM recovery_stores WHERE claimed_ms <> 0`).Scan(&services).Error
	return services, err
}

// raise stores an alarm that rests on a state, unless a recovery has finished since that was read.
func (s Store) raise(ctx context.Context, on state, alarm *Alarm) error {
	err := s.DB.Write(ctx, func(tx *gorm.DB) error {
		return tx.Exec(`INSERT INTO recovery_alarms (service, cause, detail, raised_ms, since_ms)
			SELECT service, ?, ?, ?, ? FROM recovery_stores WHERE service = ? AND recovered_ms <= ?
			ON CONFLICT (service, cause) DO UPDATE SET since_ms = excluded.since_ms`,
			string(alarm.Cause), alarm.Detail, database.NowMillis(tx), alarm.SinceMs, s.Service, on.recoveredMs).Error
	})
	if err != nil {
		return fmt.Errorf("store the alarm: %w", err)
	}
	return nil
}

// noteTopics stores the topics' ids, and the time if these are the first.
func (s Store) noteTopics(tx *gorm.DB, ids map[string]string) error {
	encoded, err := json.Marshal(ids)
	if err != nil {
		return err
	}
	return tx.Exec(`UPDATE recovery_stores SET topics = ?, claimed_ms = CASE WHEN claimed_ms = 0 THEN ? ELSE claimed_ms END
		WHERE service = ?`, string(encoded), database.NowMillis(tx), s.Service).Error
}

// accept makes the database agree with Kafka as that is now, and ends the service's alarms. No relay may be active.
func (s Store) accept(ctx context.Context, seen kafkaState) error {
	err := s.DB.Write(ctx, func(tx *gorm.DB) error {
		if err := s.noteTopics(tx, seen.topics); err != nil {
			return err
		}
		if err := s.Outbox.CountOnFrom(tx, max(seen.count, seen.owner.Count)); err != nil {
			return err
		}
		if err := tx.Exec(`UPDATE recovery_stores SET recovered_ms = ? WHERE service = ?`, database.NowMillis(tx), s.Service).Error; err != nil {
			return err
		}
		return tx.Exec(`DELETE FROM recovery_alarms WHERE service = ?`, s.Service).Error
	})
	if err != nil {
		return fmt.Errorf("end the alarm of the %s database: %w", s.Service, err)
	}
	return s.addHeartbeat(ctx)
}
