package audit

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
	"example.com/payonce/schemas"
)

func TestAnIdleMonthTakesUnderTenThousandReads(t *testing.T) {
	t.Parallel()
	// Each letter's intent is a page from the next, so no call answers for two.
	for _, letters := range []int{0, 24} {
		synctest.Test(t, func(t *testing.T) {
			s := newSimulation(t)
			for i := range letters {
				s.add(s.order(deadLettered), "east", []provider.IntentState{provider.IntentOpen, provider.IntentProcessing}[i%2])
				s.run(time.Second)
				for range intentsPerPage {
					s.add("", "", provider.IntentSucceeded)
				}
				s.run(time.Second)
			}
			s.calls = nil
			for hour := range 31 * 24 {
				s.add(fmt.Sprint("sale-", hour), "", []provider.IntentState{provider.IntentSucceeded, provider.IntentOpen}[hour%2])
				s.run(time.Hour)
			}
			t.Logf("31 days with %d open intents: %d calls", letters, len(s.calls))
			assert.Less(t, len(s.calls), 10_000)
			for id, r := range s.queue {
				assert.LessOrEqual(t, millis.Now().Sub(r.intentsChecked()), time.Duration(letters+1)*10*time.Minute, "%s must get its turn", id)
			}
			assert.Len(t, s.queue, letters)
			assert.Zero(t, s.findings(chargedWithoutOrder))
		})
	}
}

func TestAnIdleAuditStillFindsChargesAndWakesForAnOrder(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSimulation(t)
		first, second, spared := s.order(completed), s.order(completed), s.order(completed)
		for _, id := range []string{first, second, spared} {
			s.add(id, "east", provider.IntentSucceeded)
		}
		spare := s.add(spared, "east", provider.IntentOpen)
		idle := func() {
			s.run(3 * time.Hour)
			for calls := len(s.calls); len(s.calls) == calls; { // the worst time is just after a reading
				s.run(time.Second)
			}
		}

		idle()
		s.add(first, "", provider.IntentSucceeded)
		s.run(5 * time.Minute)
		source := s.writer.describeSource(providerSource, s.provider())
		assert.True(t, source.Resting)
		assert.Equal(t, []string{providerSource}, (&Report{GraceSeconds: 60, Sources: []Source{source}}).Unread(), "resting is not current")
		s.run(5 * time.Minute)
		assert.Equal(t, 1, s.findings(duplicated), "within the idle interval")

		idle()
		s.intents[spare].State = provider.IntentSucceeded
		s.run(70 * time.Minute)
		assert.Equal(t, 2, s.findings(duplicated), "an old intent, within an hour more")

		idle()
		s.add(second, "", provider.IntentSucceeded)
		s.asked = millis.Now()
		s.run(time.Second)
		assert.Equal(t, 3, s.findings(duplicated), "at once for a person who asks")

		idle()
		s.calls = nil
		s.add(s.order(completed), "east", provider.IntentSucceeded)
		s.run(2 * time.Second)
		assert.EqualValues(t, 7, s.writer.state.Stages[charged].Count, "a new order wakes it")
		s.run(time.Hour)
		t.Logf("a lone order and the hour after it: %d calls", len(s.calls))
		assert.Less(t, len(s.calls), 100)

		s.order(completed)
		s.run(100 * time.Second)
		assert.Equal(t, 1, s.findings(paidWithoutCharge), "a grace and a half, and two short pauses")
	})
}

func TestAnIdleAuditFindsARefundThatFailedAndOneMadeByHand(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSimulation(t)
		returned, byHand := s.order(completed), s.order(completed)
		refund := func(orderID string) provider.Refund {
			intent := s.intents[s.add(orderID, "east", provider.IntentSucceeded)]
			return provider.Refund{ID: orderID, IntentID: intent.ID, Amount: 2, Currency: "USD", State: provider.RefundSucceeded, CreatedAt: time.Now()}
		}
		later := refund(byHand)
		s.refunds = append(s.refunds, refund(returned))
		s.batches <- batch{observations: []observation{{
			orderID: returned, event: event{stage: updated, at: millis.Now()}, update: &schemas.PaymentEvent{Sequence: 1, Amount: 5, AmountRefunded: 2},
		}}}
		s.run(5 * time.Minute)
		assert.Zero(t, s.findings(refundMismatched))

		later.CreatedAt = time.Now()
		s.refunds = append(s.refunds, later)
		s.run(20 * time.Minute)
		assert.Equal(t, 1, s.findings(refundMismatched), "the list is read while the pauses still grow")

		s.refunds[0].State = provider.RefundFailed
		s.run(25 * time.Hour)
		assert.Equal(t, 2, s.findings(refundMismatched))
		assert.Equal(t, map[string]int64{"USD": 2}, s.writer.state.Stages[refunded].Sums)
	})
}

func TestABillingRunLeavesMostCallsToThePayments(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const seconds, rate = 180, 12
		s := newSimulation(t)
		// Every confirm is still running when the audit first sees its intent, and one in twelve needs a minute of retries.
		finishAt := map[int][]int{}
		for now := range seconds + 61 {
			for _, n := range finishAt[now] {
				s.intents[n].State = provider.IntentSucceeded
				s.see(s.intents[n].OrderID, completed)
			}
			for i := 0; i < rate && now < seconds; i++ {
				end := now + 2
				if i == 0 {
					end = now + 58
				}
				finishAt[end] = append(finishAt[end], s.add(s.order(), "east", provider.IntentOpen))
			}
			s.run(time.Second)
		}
		assert.EqualValues(t, seconds*rate, s.writer.state.Stages[charged].Count)

		bySecond := make([]int, seconds+61)
		for _, at := range s.calls {
			bySecond[at.Sub(s.calls[0])/time.Second]++
		}
		steady := 0
		for _, n := range bySecond[seconds-60 : seconds] {
			steady += n
		}
		t.Logf("%.1f calls a second, and at most %d", float64(steady)/60, slices.Max(bySecond))
		assert.LessOrEqual(t, steady, 5*60)
		assert.LessOrEqual(t, slices.Max(bySecond), 8)
	})
}

func TestTheProviderIsLeftAloneForAsLongAsItAsks(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSimulation(t)
		s.failures = []error{provider.ErrRateLimited}
		for range maxTries { // the last of these is met by the next round
			s.failures = append(s.failures, &provider.RetryAfterError{Wait: 20 * time.Second, Err: errors.New("HTTP 503")})
		}
		s.run(3 * time.Minute)
		require.Empty(t, s.provider().Error)
		assert.Equal(t, rateLimitPause, s.calls[1].Sub(s.calls[0]))
		for i := range maxTries {
			assert.Equal(t, 20*time.Second, s.calls[i+2].Sub(s.calls[i+1]))
		}
	})
}

func TestAFailureShowsThroughARestAndIsTriedAgainSoon(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSimulation(t)
		s.run(3 * time.Hour)
		s.failures, s.asked = slices.Repeat([]error{provider.ErrKeyRefused}, 6), millis.Now()
		for range 30 {
			s.run(time.Second)
			require.NotEmpty(t, s.provider().Error)
		}
		s.run(5 * time.Second)
		assert.Empty(t, s.provider().Error)
		assert.Equal(t, s.asked, s.provider().Refreshed)
	})
}
