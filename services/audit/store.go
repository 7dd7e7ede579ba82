package audit

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/deadletter"
	"example.com/payonce/internal/millis"
)

// rowsPerStatement keeps a statement within SQLite's limit on values.
const rowsPerStatement = 500

// A queue is a column of audit_orders that says when an order needs some work.
type queue string

const (
	judgeAt       queue = "judge_at"
	askOrdersAt   queue = "ask_orders_at"
	askProviderAt queue = "ask_provider_at"
)

const (
	// atOnce puts an order at the front of a queue.
	atOnce millis.Time = 1
	// inTurn is the only other value of ask_letters_at. Those orders are asked about by id, round and round.
	inTurn millis.Time = 2
)

// store reads the audit's tables. Only the holder of the lock writes them, but for a refresh and a resolution.
type store struct{ db *database.DB }

// A row is an orderRecord with its schedule. The column that holds the encoded orderRecord is named dossier.
type row struct {
	*orderRecord
	encoded []byte
	next    schedule
}

func (s store) checkpoint(ctx context.Context) (*checkpoint, error) {
	var state string
	var c *checkpoint
	err := s.db.WithContext(ctx).Raw(`SELECT state FROM audit_checkpoint`).Scan(&state).Error
	if err == nil {
		c, err = decodeCheckpoint(state)
	}
	if err != nil {
		return nil, fmt.Errorf("read the audit's checkpoint: %w", err)
	}
	return c, nil
}

// rows returns the stored rows among ids.
func (s store) rows(ctx context.Context, ids []string) (found []row, err error) {
	for chunk := range slices.Chunk(ids, rowsPerStatement) {
		wanted := database.Rows(chunk, database.Text("id", func(id string) string { return id }))
		// The LIMIT holds PostgreSQL to one index probe for each id. Left to
		// itself, it scans a young table, whose size it does not know yet.
		from := `? AS wanted, LATERAL (SELECT * FROM audit_orders WHERE id = wanted.id LIMIT 1) AS o`
		if !s.db.Postgres() {
			from = `? AS wanted CROSS JOIN audit_orders AS o ON o.id = wanted.id`
		}
		if found, err = s.selectRows(ctx, found, from, wanted); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// queued returns the most overdue rows of a queue.
func (s store) queued(ctx context.Context, q queue, by millis.Time, limit int) ([]row, error) {
	return s.selectRows(ctx, nil, fmt.Sprintf(`audit_orders AS o WHERE %s <= ? ORDER BY %[1]s LIMIT ?`, q), int64(by), limit)
}

// watchedLetters returns the next page of the orders whose ask_letters_at is when.
func (s store) watchedLetters(ctx context.Context, when millis.Time, after string) ([]row, error) {
	return s.selectRows(ctx, nil, `audit_orders AS o WHERE ask_letters_at = ? AND id > ? ORDER BY id LIMIT ?`, int64(when), after, deadletter.MaxLookUp)
}

func (s store) due(ctx context.Context, q queue, by millis.Time, limit int) ([]*orderRecord, error) {
	rows, err := s.queued(ctx, q, by, limit)
	orders := make([]*orderRecord, len(rows))
	for i, r := range rows {
		orders[i] = r.orderRecord
	}
	return orders, err
}

func (s store) selectRows(ctx context.Context, found []row, from string, args ...any) ([]row, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	rows, err := s.db.WithContext(ctx).Raw(`
		SELECT o.id, dossier, coalesce(judge_at, 0), coalesce(ask_orders_at, 0), coalesce(ask_provider_at, 0),
			coalesce(uncopied_at, 0), coalesce(closed_at, 0), coalesce(ask_letters_at, 0)
		FROM `+from, args...).Rows()
	if err != nil {
		return nil, fmt.Errorf("read the audit's orders: %w", err)
	}
	defer rows.Close()
	var id string
	var r row
	columns := []any{
		&id, &r.encoded, (*int64)(&r.next.judge), (*int64)(&r.next.askOrders), (*int64)(&r.next.askProvider),
		(*int64)(&r.next.uncopied), (*int64)(&r.next.closed), (*int64)(&r.next.askLetters),
	}
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return nil, fmt.Errorf("read the audit's orders: %w", err)
		}
		if r.orderRecord, err = decodeOrderRecord(id, r.encoded); err != nil {
			return nil, err
		}
		found = append(found, r)
	}
	if err := rows.Err(); err != nil {
		return nil, fmt.Errorf("read the audit's orders: %w", err)
	}
	return found, nil
}

func (s store) oldestUncopied(ctx context.Context) (millis.Time, error) {
	var oldest sql.NullInt64
	err := s.db.WithContext(ctx).Raw(`SELECT min(uncopied_at) FROM audit_orders WHERE uncopied_at IS NOT NULL`).Scan(&oldest).Error
	if err != nil {
		return 0, fmt.Errorf("read the aggregate's lag: %w", err)
	}
	return millis.Time(oldest.Int64), nil
}

type storedBucket struct {
	Start  int64
	Stages string
}

func (s store) buckets(ctx context.Context, where string, args ...any) (map[millis.Time]totalsByStage, error) {
	var rows []storedBucket
	if err := s.db.WithContext(ctx).Raw(`SELECT start, stages FROM audit_buckets `+where, args...).Scan(&rows).Error; err != nil {
		return nil, fmt.Errorf("read the audit's buckets: %w", err)
	}
	buckets := make(map[millis.Time]totalsByStage, len(rows))
	for _, r := range rows {
		var stages totalsByStage
		if err := json.Unmarshal([]byte(r.Stages), &stages); err != nil {
			return nil, fmt.Errorf("read the audit's buckets: %w", err)
		}
		buckets[millis.Time(r.Start)] = stages
	}
	return buckets, nil
}
