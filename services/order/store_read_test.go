package order

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
)

func TestAQueryOutlastsItsClientButNotForLong(t *testing.T) {
	t.Parallel()
	ctx, hangUp := context.WithCancel(t.Context())
	err := newParts(t).instance().reader.query(ctx, func(db *gorm.DB) error {
		hangUp()
		require.NoError(t, db.Exec(`SELECT 1`).Error)
		<-db.Statement.Context.Done()
		return db.Exec(`SELECT 1`).Error
	})
	require.ErrorIs(t, err, context.Canceled)
}
