package outbox

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

// rowsPerInsert keeps a statement within SQLite's limit on values.
const rowsPerInsert = 500

// An Event is a Kafka record to be. Nil and empty bytes stay distinct.
type Event struct {
	Topic      string // the full name
	Key, Value []byte
	Headers    []kgo.RecordHeader
}

// An Outbox is a table of events that wait to be published.
type Outbox struct {
	measureFrom floor // belongs to watchBacklog

	db      *database.DB
	table   string
	added   *database.Notifier
	changed atomic.Bool // since the backlog was last measured
	backlog atomic.Pointer[backlog]
	outage  atomic.Pointer[outage] // the last one
}

// New returns the outbox kept in table, whose name goes into SQL as it is.
func New(db *database.DB, table string) *Outbox {
	o := &Outbox{db: db, table: table, added: db.NewNotifier(table)}
	o.backlog.Store(&backlog{})
	return o
}

// Add stores events as part of tx. They are published if and only if it commits.
func (o *Outbox) Add(tx *gorm.DB, events ...Event) error {
	if slices.ContainsFunc(events, func(e Event) bool { return e.Topic == "" }) {
		return fmt.Errorf("add to %s: %w: an event has no topic", o.table, database.ErrBadRow)
	}
	now := time.Now().UTC()
	for chunk := range slices.Chunk(events, rowsPerInsert) {
		rows := database.Rows(chunk,
			database.Text("topic", func(e Event) string { return e.Topic }),
			database.Bytes("key", func(e Event) []byte { return e.Key }),
			database.Bytes("value", func(e Event) []byte { return e.Value }),
			database.Bytes("headers", func(e Event) []byte { return encodeHeaders(e.Headers) }),
		)
		err := tx.Exec(`INSERT INTO `+o.table+` (topic, key, value, headers, created_at)
			SELECT topic, key, value, headers, ? FROM ? AS event`, now, rows).Error
		if err != nil {
			return fmt.Errorf("add to %s: %w", o.table, err)
		}
	}
	return nil
}

// Wake tells the active relay, in whichever process, that events were committed.
// It never blocks. Without it they go out at the relay's next poll.
func (o *Outbox) Wake() {
	o.changed.Store(true)
	o.added.Send()
}

// Backlog is the number of events that wait, as counted while Relay runs, active or not: once a
// second, or every five while the outbox is idle. It costs no query.
func (o *Outbox) Backlog() int64 { return o.backlog.Load().waiting }
