package database_test

import (
	"context"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

// tryFor reports whether the lock could be had within the time.
func tryFor(t *testing.T, patience time.Duration, db *database.DB, name string) (had bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	err := db.WithLock(ctx, name, func(context.Context, *database.Session) error {
		had = true
		return nil
	})
	require.Equal(t, had, err == nil, err)
	return had
}

func TestALockExcludesOnlyItsOwnNameAndDatabase(t *testing.T) {
	t.Parallel()
	db, elsewhere := open(t, testenv.DatabaseURL(t)), open(t, testenv.DatabaseURL(t))
	require.NoError(t, db.WithLock(t.Context(), "job", func(context.Context, *database.Session) error {
		assert.False(t, tryFor(t, 200*time.Millisecond, db, "job"))
		assert.True(t, tryFor(t, testenv.Patience, db, "other/job"))
		assert.True(t, tryFor(t, testenv.Patience, elsewhere, "job"))
		return nil
	}))
	assert.True(t, tryFor(t, testenv.Patience, db, "job"))
}

func TestALockPassesOnWhenItsHolderIsKilled(t *testing.T) {
	t.Parallel()
	address := testenv.DatabaseURL(t)
	db, holder := open(t, address), startHolder(t, address)
	assert.False(t, tryFor(t, 200*time.Millisecond, db, "job"))
	require.NoError(t, holder.Kill())
	assert.True(t, tryFor(t, testenv.Patience, db, "job"))
}

func TestALockPassesOnWhenItsHolderIsPausedButNotWhenItIsIdle(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	idle, paused := testenv.DatabaseURL(t), testenv.DatabaseURL(t)
	startHolder(t, idle)
	pid := strconv.Itoa(startHolder(t, paused).Pid)
	require.NoError(t, exec.CommandContext(t.Context(), "sh", "-c", "kill -STOP "+pid).Run())

	assert.True(t, tryFor(t, testenv.Patience, open(t, paused), "job"))
	assert.False(t, tryFor(t, 200*time.Millisecond, open(t, idle), "job"))
}

func TestAHolderThatWasCutOffLearnsOfItAndWritesNothing(t *testing.T) {
	t.Parallel()
	testenv.NeedPostgres(t)
	address := testenv.DatabaseURL(t)
	db := openAccounts(t, address)
	linked, cut := cuttableLink(t, address)

	err := open(t, linked).WithLock(t.Context(), "job", func(held context.Context, s *database.Session) error {
		cut.Store(true)
		assert.True(t, tryFor(t, testenv.Patience, db, "job"))
		cut.Store(false)
		receive(t, held.Done())
		assert.Error(t, s.Do(t.Context(), func(conn *gorm.DB) error { return conn.Exec(`INSERT INTO accounts VALUES ('a', 1)`).Error }))
		return nil
	})
	require.ErrorContains(t, err, "lost lock job")
	assert.Empty(t, balances(t, db))
}

func TestASignalCrossesBetweenProcesses(t *testing.T) {
	t.Parallel()
	address := testenv.DatabaseURL(t)
	listener, sender := open(t, address).NewNotifier("news"), open(t, address).NewNotifier("news")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- listener.Listen(ctx) }()

	receive(t, listener.Received()) // the one at the start
	for range 3 {
		sender.Send()
		receive(t, listener.Received())
	}
	cancel()
	require.ErrorIs(t, receive(t, ended), context.Canceled)
}
