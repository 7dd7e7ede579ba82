package outbox

import (
	"context"
	"fmt"

	"gorm.io/gorm"

	"example.com/payonce/internal/database"
)

// An outbox that no relay reads is a place where events can wait. These methods are for such a one.

// Len counts the events in the table.
func (o *Outbox) Len(ctx context.Context) (count int64, err error) {
	err = o.db.WithContext(ctx).Table(o.table).Count(&count).Error
	return count, err
}

// MoveTo puts the events into another outbox of the same database, the oldest first.
// Each is moved once, however many processes try.
func (o *Outbox) MoveTo(ctx context.Context, other *Outbox) error {
	for moved := int64(rowsPerInsert); moved == rowsPerInsert; {
		err := o.db.Write(ctx, func(tx *gorm.DB) error {
			oldest := `SELECT id FROM ` + o.table + ` ORDER BY id LIMIT ?`
			if o.db.Postgres() {
				oldest += ` FOR UPDATE SKIP LOCKED`
			}
			var ids []int64
			var id int64
			if err := database.Each(tx.Raw(oldest, rowsPerInsert), func() { ids = append(ids, id) }, &id); err != nil {
				return err
			}
			const columns = `topic, key, value, headers, created_at`
			insert := tx.Exec(`INSERT INTO `+other.table+` (`+columns+`) SELECT `+columns+` FROM `+o.table+` WHERE id IN ? ORDER BY id`, ids)
			if moved = insert.RowsAffected; insert.Error != nil {
				return insert.Error
			}
			return tx.Exec(`DELETE FROM `+o.table+` WHERE id IN ?`, ids).Error
		})
		if err != nil {
			return fmt.Errorf("move events from %s to %s: %w", o.table, other.table, err)
		}
		other.Wake()
	}
	return nil
}
