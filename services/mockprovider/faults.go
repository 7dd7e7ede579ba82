package mockprovider

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"example.com/payonce/internal/httpserve"
)

const (
	maxDelay      = 10 * time.Minute
	maxKeyTTL     = 365 * 24 * time.Hour
	maxSearchLag  = 24 * time.Hour
	maxRateLimit  = 1_000_000
	maxWait       = 365 * 24 * time.Hour
	maxRetryAfter = 24 * time.Hour
)

// faults is one setting of the switches. It never changes once in use, so a
// call sees the same switches from start to end.
type faults struct {
	LatencyMS         float64 `json:"latency_ms"`
	ErrorRate         float64 `json:"error_rate"`
	LostReplyRate     float64 `json:"lost_reply_rate"`
	RateLimit         float64 `json:"rate_limit"`
	KeyTTLSeconds     float64 `json:"key_ttl_s"`
	Outage            bool    `json:"outage"`
	ConfirmOutage     bool    `json:"confirm_outage"`
	ConfirmStatus     int     `json:"confirm_status"`
	Healed            bool    `json:"healed"`
	SlowMS            float64 `json:"slow_ms"`
	SearchLagMS       float64 `json:"search_lag_ms"`
	RetryAfterSeconds int     `json:"retry_after_s"`
	LateMS            float64 `json:"late_ms"`
	DebitMS           float64 `json:"debit_ms"`
	HoldMS            float64 `json:"hold_ms"`
	RefundFailMS      float64 `json:"refund_fail_ms"`
	WebhookLossRate   float64 `json:"webhook_loss_rate"`
	WebhookRepeatRate float64 `json:"webhook_repeat_rate"`
	WebhookDelayMS    float64 `json:"webhook_delay_ms"`

	limiter *rate.Limiter // nil without a rate limit
}

func defaultFaults(latency time.Duration) faults {
	return faults{
		LatencyMS:     float64(latency) / float64(time.Millisecond),
		KeyTTLSeconds: (24 * time.Hour).Seconds(),
		SlowMS:        6000, // past the payment service's default timeout of 5 s
		SearchLagMS:   1000,
		DebitMS:       3000,
		RefundFailMS:  1000,
	}
}

func (f *faults) latency() time.Duration   { return duration(f.LatencyMS, time.Millisecond) }
func (f *faults) slow() time.Duration      { return duration(f.SlowMS, time.Millisecond) }
func (f *faults) keyTTL() time.Duration    { return duration(f.KeyTTLSeconds, time.Second) }
func (f *faults) searchLag() time.Duration { return duration(f.SearchLagMS, time.Millisecond) }

func duration(n float64, unit time.Duration) time.Duration {
	return time.Duration(n * float64(unit))
}

func chance(p float64) bool {
	return p > 0 && rand.Float64() < p
}

func (f *faults) problem() *httpserve.Problem {
	for _, limit := range []struct {
		field       string
		value, most float64
	}{
		{"latency_ms", f.LatencyMS, float64(maxDelay.Milliseconds())},
		{"error_rate", f.ErrorRate, 1},
		{"lost_reply_rate", f.LostReplyRate, 1},
		{"rate_limit", f.RateLimit, maxRateLimit},
		{"key_ttl_s", f.KeyTTLSeconds, maxKeyTTL.Seconds()},
		{"slow_ms", f.SlowMS, float64(maxDelay.Milliseconds())},
		{"search_lag_ms", f.SearchLagMS, float64(maxSearchLag.Milliseconds())},
		{"retry_after_s", float64(f.RetryAfterSeconds), maxRetryAfter.Seconds()},
		{"late_ms", f.LateMS, float64(maxWait.Milliseconds())},
		{"debit_ms", f.DebitMS, float64(maxWait.Milliseconds())},
		{"hold_ms", f.HoldMS, float64(maxWait.Milliseconds())},
		{"refund_fail_ms", f.RefundFailMS, float64(maxWait.Milliseconds())},
		{"webhook_loss_rate", f.WebhookLossRate, 1},
		{"webhook_repeat_rate", f.WebhookRepeatRate, 1},
		{"webhook_delay_ms", f.WebhookDelayMS, float64(maxDelay.Milliseconds())},
	} {
		if limit.value < 0 || limit.value > limit.most {
			return &httpserve.Problem{
				Status: http.StatusUnprocessableEntity,
				Field:  limit.field,
				Detail: fmt.Sprintf("%s must be from 0 to %.0f", limit.field, limit.most),
			}
		}
	}
	if f.ConfirmStatus != 0 && f.ConfirmStatus/100 != 4 {
		return &httpserve.Problem{
			Status: http.StatusUnprocessableEntity,
			Field:  "confirm_status",
			Detail: "confirm_status must be 0, or from 400 to 499",
		}
	}
	return nil
}

func (s *Service) getFaults(w http.ResponseWriter, _ *http.Request) {
	httpserve.WriteJSON(w, http.StatusOK, s.faults.Load())
}

func (s *Service) putFaults(w http.ResponseWriter, r *http.Request) {
	f := s.defaults
	problem := httpserve.DecodeJSON(w, r, &f)
	if problem == nil {
		problem = f.problem()
	}
	if problem != nil {
		httpserve.WriteProblem(w, *problem)
		return
	}
	if f.RateLimit > 0 {
		f.limiter = rate.NewLimiter(rate.Limit(f.RateLimit), int(math.Ceil(f.RateLimit)))
	}
	// A key that has expired stays expired when the lifetime grows again.
	s.store.expireKeys(s.faults.Swap(&f).keyTTL())
	s.store.advance(&f)
	s.log.InfoContext(r.Context(), "mock provider's switches replaced", "outage", f.Outage, "confirm_outage", f.ConfirmOutage,
		"confirm_status", f.ConfirmStatus, "healed", f.Healed,
		"latency", f.latency(), "error_rate", f.ErrorRate, "lost_reply_rate", f.LostReplyRate, "rate_limit", f.RateLimit)
	httpserve.WriteJSON(w, http.StatusOK, &f)
}
