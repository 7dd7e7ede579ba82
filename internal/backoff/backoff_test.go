package backoff_test

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/backoff"
)

func TestDelayGrowsToItsCeiling(t *testing.T) {
	require.Less(t, backoff.Delay(0), backoff.Delay(3))
	require.InDelta(t, 1.5, backoff.Delay(math.MaxInt).Seconds(), 0.5)
}

func TestRetryEndsWithSuccessOrTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := slog.New(slog.DiscardHandler)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()

		calls := 0
		require.NoError(t, backoff.Retry(ctx, log, "count", func() error {
			if calls++; calls < 100 {
				return errors.New("away")
			}
			return nil
		}))
		require.Equal(t, 100, calls)

		err := backoff.Retry(ctx, log, "fail", func() error { return errors.New("away") })
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestAPacerSpacesSlowBatchesApartButForgivesOne(t *testing.T) {
	const ms = time.Millisecond
	pacer := backoff.Pacer{Least: 20 * ms, Most: 100 * ms}
	settle := func(took time.Duration) (rest time.Duration) {
		for range 30 {
			rest = pacer.Rest(took)
		}
		return rest
	}
	require.Equal(t, 18*ms, settle(2*ms), "quick batches start Least apart")
	require.Zero(t, pacer.Rest(30*ms), "one slow batch has used its pace up")
	require.Equal(t, 60*ms, settle(30*ms), "slow batches take a third of the time")
	require.Equal(t, 50*ms, settle(50*ms), "and start at most Most apart")
	require.Equal(t, 18*ms, pacer.Rest(2*ms), "one quick batch ends the slow pace")

	pacer = backoff.Pacer{Least: 200 * ms, Most: 100 * ms}
	require.Equal(t, 199*ms, pacer.Rest(ms), "Least wins over Most")
}

func TestAPacerRestsLongerOnlyWhileBatchesAreSlowerThanTheyWere(t *testing.T) {
	const ms = time.Millisecond
	var pacer backoff.Pacer
	periodAfter := func(batches int, took time.Duration) (period time.Duration) {
		for range batches {
			period = took + pacer.Rest(took)
		}
		return period
	}
	pacer = backoff.Pacer{Most: 25 * ms, MostWhenDelayed: 80 * ms}
	require.Equal(t, 25*ms, periodAfter(30, 20*ms), "a database that was never quicker")

	require.Equal(t, 6*ms, periodAfter(30, 2*ms))
	require.Equal(t, 40*ms, periodAfter(1, 40*ms), "one slow batch earns no rest")
	require.Equal(t, 80*ms, periodAfter(30, 20*ms), "batches that keep being delayed")
	require.Equal(t, 25*ms, periodAfter(400, 20*ms), "a database that has become slow for good")
}

func TestAMeterFollowsTheLoad(t *testing.T) {
	var meter backoff.Meter
	now := time.Unix(1e9, 0)
	busyAfter := func(items int, gap time.Duration) bool {
		for range items {
			now = now.Add(gap)
			meter.Add(now, 1)
		}
		return meter.Busy()
	}
	require.False(t, busyAfter(200, 20*time.Millisecond))
	require.True(t, busyAfter(200, 5*time.Millisecond))
	require.False(t, busyAfter(110, 20*time.Millisecond))
	require.True(t, busyAfter(100, 0))
	require.False(t, busyAfter(1, time.Minute))
}

func TestPollsThatStartApartTickTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ticked := make(chan time.Time)
		require.NoError(t, backoff.Tick(t.Context(), time.Second))
		want := time.Now().Add(time.Second)
		for range 3 {
			go func() {
				_ = backoff.Tick(t.Context(), time.Second)
				ticked <- time.Now()
			}()
			time.Sleep(300 * time.Millisecond)
		}
		for range 3 {
			require.Equal(t, want, <-ticked)
		}
	})
}
