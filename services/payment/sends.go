package payment

import (
	"errors"
	"time"

	"example.com/payonce/internal/millis"
	"example.com/payonce/provider"
	"example.com/payonce/services/payment/internal/resilience"
)

// sends counts the tries at a call that moves money as it is made: a refund, or a charge in one call. A send is
// counted and committed before it goes out, and a refusal after it has come back. So whatever crashes in between,
// equal counts prove that no money has moved.
type sends struct {
	Sends, Refusals int64
	FirstSentMs     millis.Time // of those that may have moved money
}

// unanswered reports whether a send may have moved money, or may yet.
func (s sends) unanswered() bool { return s.Sends > s.Refusals }

// mayRepeat reports whether another send is safe: no earlier one can have moved money, or the provider still knows its key.
func (s sends) mayRepeat(now millis.Time, providerKeepsKeys time.Duration) bool {
	return !s.unanswered() || providerKeepsKeys > 0 && now < s.FirstSentMs.Add(min(providerKeepsKeys/2, keyLifetime))
}

func (s *sends) count(now millis.Time) {
	if !s.unanswered() {
		s.FirstSentMs = now
	}
	s.Sends++
}

// countRefusal counts no more refusals than sends, as it could if a restore had lost the send.
func (s *sends) countRefusal() { s.Refusals = min(s.Refusals+1, s.Sends) }

// refused reports whether a send's error proves that this send moved no money.
func refused(err error) bool {
	for _, refusal := range []error{
		provider.ErrRateLimited, provider.ErrKeyRefused, provider.ErrRejected, provider.ErrNotFound, provider.ErrBusy,
		provider.ErrUnsendableAmount, resilience.ErrPaused,
	} {
		if errors.Is(err, refusal) {
			return true
		}
	}
	_, declined := errors.AsType[*provider.Decline](err)
	return declined
}
