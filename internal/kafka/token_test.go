package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestATokenIsSharedRenewedEarlyAndKeptThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fetches atomic.Int32
		var hangs atomic.Bool
		cache := &tokenCache{fetch: func(ctx context.Context) (Token, error) {
			n := fetches.Add(1)
			if hangs.Load() {
				<-ctx.Done()
				return Token{}, errors.New("no answer")
			}
			time.Sleep(100 * time.Millisecond)
			return Token{Value: fmt.Sprint("token-", n), Expires: time.Now().Add(time.Hour)}, nil
		}}
		connectMany := func(want string) {
			t.Helper()
			var connections sync.WaitGroup
			for range 20 {
				connections.Go(func() {
					got, err := cache.get(t.Context())
					assert.NoError(t, err)
					assert.Equal(t, want, got)
				})
			}
			connections.Wait()
		}

		connectMany("token-1")
		time.Sleep(29 * time.Minute)
		connectMany("token-1")
		time.Sleep(2 * time.Minute)
		connectMany("token-2")

		hangs.Store(true)
		time.Sleep(31 * time.Minute)
		began := time.Now()
		connectMany("token-2")
		require.Equal(t, renewalWait, time.Since(began))

		time.Sleep(30 * time.Minute)
		for range 20 {
			_, err := cache.get(t.Context())
			require.EqualError(t, err, "no answer", "an expired token is never sent")
			require.True(t, kgo.IsRetryableBrokerErr(err))
		}
		require.EqualValues(t, 4, fetches.Load(), "a failure is followed by a pause")

		hangs.Store(false)
		time.Sleep(pauseAfterFailure)
		connectMany("token-5")
	})
}
