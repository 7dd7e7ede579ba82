package payment

// A cause is one word for why an attempt failed. Causes appear in headers, dead letters,
// the API and metrics, so keep their names.
const (
	causeDeclined      = "retryable_decline"
	causeProcessing    = "still_processing"
	causeBusy          = "provider_busy"
	causeRejected      = "provider_rejected"
	causeProviderError = "provider_error"
	causeTimeout       = "provider_timeout"

	causeTooOld = "too_old"
	causeHeld   = "held" // held, but the ledger has no cause: see the order's first letter

	causeRowRefused = "row_refused"

	causeRateLimited = "rate_limited"
	causeKeyRefused  = "key_refused"
	causeDatabase    = "database"
	causeRegistry    = "registry"
	causeInterrupted = "interrupted"
)
