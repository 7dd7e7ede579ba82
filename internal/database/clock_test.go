package database_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
)

func TestAClockFollowsTheDatabase(t *testing.T) {
	t.Parallel()
	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t)})
	require.NoError(t, err)
	defer db.Close()
	var clock database.Clock
	for _, skew := range []time.Duration{time.Hour, -time.Hour} {
		now := time.Now()
		clock.Observe(now.Add(skew).UnixMilli(), now, now)
		require.WithinDuration(t, now.Add(skew), clock.Now(), time.Minute)
		require.NoError(t, clock.Sync(t.Context(), db))
		require.WithinDuration(t, now, clock.Now(), time.Minute)
	}
}
