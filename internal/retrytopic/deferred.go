package retrytopic

// CauseDeferred sends a replayed record back to the dead letters untried, because too
// many replays are waiting for their share of a rate limit. The dead-letter store sends
// it again by itself, and meanwhile it takes no place from live records.
const CauseDeferred = "replay_deferred"
