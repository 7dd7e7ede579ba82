package deadletter

// The causes for a record that is refused on sight. The id in it may belong to
// other, healthy work, which its dead letter then leaves alone.
const (
	CauseUndecodable = "undecodable"
	CauseWithheld    = "schema_withheld"
	CauseInvalid     = "invalid_order"
	CauseKeyMismatch = "key_mismatch"
	CauseConflict    = "conflict"
)

// RefusedOnSight reports whether cause is one of those above.
func RefusedOnSight(cause string) bool {
	return Unread(cause) || cause == CauseInvalid || cause == CauseKeyMismatch || cause == CauseConflict
}

// Unread reports whether cause is that of a record which could not be decoded, and may be an order once it can.
func Unread(cause string) bool { return cause == CauseUndecodable || cause == CauseWithheld }

// CauseDeferred sends a replayed record back to the dead letters untried, because too
// many replays are waiting for their share of a rate limit. The dead-letter store sends
// it again by itself, and meanwhile it takes no place from live records.
const CauseDeferred = "replay_deferred"
