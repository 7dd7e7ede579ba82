package deadletter

// The causes for a record that is refused on sight, before any attempt. Such a record may
// carry the id of a different, healthy order, so its dead letter leaves that order alone.
const (
	CauseUndecodable = "undecodable"
	CauseWithheld    = "schema_withheld"
	CauseInvalid     = "invalid_order"
	CauseKeyMismatch = "key_mismatch"
	CauseConflict    = "conflict"
	CausePruned      = "pruned"
	// CauseInvalidCommand is for a record from the commands topic, whatever is wrong with it.
	CauseInvalidCommand = "invalid_command"
)

// RefusedOnSight reports whether cause is one of those above.
func RefusedOnSight(cause string) bool {
	return Undecoded(cause) || cause == CauseInvalid || cause == CauseKeyMismatch || cause == CauseConflict || cause == CausePruned || cause == CauseInvalidCommand
}

// Undecoded reports whether cause means that the record could not be decoded. It may turn out to be a good order later,
// when the registry has its schema.
func Undecoded(cause string) bool { return cause == CauseUndecodable || cause == CauseWithheld }

// The causes for an order whose outcome we cannot learn ourselves. Its letter is always in doubt.
const (
	CauseChargedElsewhere = "charged_elsewhere"
	CauseUnknownIntent    = "unknown_intent"
	CauseUnknownCharge    = "unknown_charge"
)

// NeedsOperator reports whether cause is one of those three, which only an operator's resolution can end.
func NeedsOperator(cause string) bool {
	return cause == CauseChargedElsewhere || cause == CauseUnknownIntent || cause == CauseUnknownCharge
}

// CauseDeferred sends a replayed record back to the dead letters untried, because too
// many replays are waiting for their share of a rate limit. The Service replays it
// again by itself: see replay_deferred.go.
const CauseDeferred = "replay_deferred"
