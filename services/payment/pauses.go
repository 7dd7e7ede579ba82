package payment

import (
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/schemas"
)

// A provider allows only so many reads for each payment: 500 a month at Stripe. So the sweep's pauses grow with the
// age of what it waits for. Webhooks make it quick, and the pauses only bound how late a lost one is made up for.

const (
	shortestPause = 2 * time.Second
	longestPause  = 6 * time.Hour
	// refundCanFailFor is how long the customer's bank can return a refund.
	refundCanFailFor = 30 * 24 * time.Hour
	// pausedPause is how soon a capture or a refund goes on once charging is resumed.
	pausedPause = 3 * time.Second
)

// nextLook is when the sweep should come back to a payment that it has just seen to, or 0 for never.
func (g aggregate) nextLook(actionTimeout time.Duration) (next millis.Time) {
	lookIn := func(pause time.Duration) { next = millis.Earliest(next, g.now.Add(pause)) }
	since := func(t millis.Time) time.Duration { return g.now.Time().Sub(t.Time()) }

	if g.waiting() || g.CancelRequested && !g.settled() {
		lookIn(pollPause(since(g.WaitingSinceMs)))
	}
	if left := actionTimeout - since(g.WaitingSinceMs); g.Phase == schemas.PhaseRequiresAction && left > 0 {
		lookIn(left)
	}
	for _, r := range g.refunds {
		switch age := since(r.ChangedMs); {
		case r.open():
			lookIn(pollPause(age))
		case age < refundCanFailFor && (r.Status == schemas.RefundSucceeded || r.ProviderRef == "" && r.Sent.unanswered()):
			// It seldom changes now, and every refund gets these reads.
			lookIn(min(max(8*age, 5*time.Second), 24*time.Hour))
		}
	}
	if g.disputeOpen() {
		lookIn(min(max(since(millis.Of(*g.SettledAt))/2, shortestPause), 24*time.Hour))
	}
	return next
}

func pollPause(age time.Duration) time.Duration { return min(max(age/2, shortestPause), longestPause) }

// retryPause is about 20 seconds after a minute of failures, and 5 minutes after an hour.
func retryPause(failures int64) time.Duration {
	return min(time.Duration(failures*failures)*250*time.Millisecond, time.Hour)
}
