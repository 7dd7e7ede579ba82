package resilience

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/provider"
)

// A payment that waits in place keeps its place in flight. If such payments hold
// every place, no healthy one can arrive to show that the provider works.
func TestPaymentsThatAlwaysFailGiveUpTheirPlaces(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 50} {
		for _, err := range []error{errNoAnswer, context.DeadlineExceeded, provider.ErrKeyRefused, provider.ErrRejected} {
			t.Run(fmt.Sprint(n, " ", err), func(t *testing.T) {
				simulate(t, 0, func(t *testing.T, w *world) {
					w.setFault(failing(err, Confirm))
					w.send("o", n, cardGood)
					spent, _ := w.after(9 * time.Minute)
					require.Empty(t, spent)
					spent, _ = w.after(3 * time.Minute)
					require.Len(t, spent, n)
					require.Equal(t, 1, spent["o0"], "the wait starts again at the next topic")
				})
			})
		}
	}
}

func TestAWholeOutageSpendsNoAttemptHoweverLong(t *testing.T) {
	t.Parallel()
	simulate(t, 0, func(t *testing.T, w *world) {
		w.setFault(failing(errNoAnswer))
		w.send("o", 10, cardGood)
		spent, _ := w.after(time.Hour)
		require.Empty(t, spent)
	})
}

func TestHungAndDeclinedPaymentsDoNotDelayHealthyOnes(t *testing.T) {
	t.Parallel()
	for _, gap := range []time.Duration{10 * time.Millisecond, 200 * time.Millisecond, time.Second} {
		simulate(t, 0, func(t *testing.T, w *world) {
			w.setFault(func(op Operation, id string) error {
				if op == Confirm && strings.HasPrefix(id, "hung") {
					return context.DeadlineExceeded
				}
				return nil
			})
			due := map[string]time.Duration{}
			for i := range 1000 {
				order := provider.Order{ID: fmt.Sprint("healthy", i), PaymentMethod: cardGood}
				switch {
				case i%100 == 0:
					order.ID = fmt.Sprint("hung", i)
				case i%10 == 1:
					order.PaymentMethod = cardBroken
				default:
					due[order.ID] = time.Since(w.began) + 100*time.Millisecond // two calls
				}
				go w.pay(order)
				time.Sleep(gap)
			}
			_, paid := w.after(time.Second)
			require.Equal(t, due, paid)
		})
	}
}
