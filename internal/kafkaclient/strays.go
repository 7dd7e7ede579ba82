package kafkaclient

import (
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var errSpent = errors.New("a request of an earlier transaction may still reach Kafka, so this producer must be replaced")

// strayRequests notices when a transaction's request was sent and got no answer. The client then
// sends it again without telling us, and the first copy may still be on its way.
//
// Below transaction.version 2, all transactions of a producer have the same epoch, so a broker takes
// that copy as part of whichever one is open. A late abort drops half of the next transaction, a late
// commit publishes half of it, and a late offset commit rewinds its positions. Only a new epoch stops
// this. Taking one is left to the owner: a paused relay that did so by itself would fence its
// successor, and send a stale batch.
type strayRequests struct{ possible atomic.Bool }

// OnBrokerE2E implements kgo.HookBrokerE2E.
func (s *strayRequests) OnBrokerE2E(_ kgo.BrokerMetadata, key int16, e2e kgo.BrokerE2E) {
	if e2e.BytesWritten == 0 || e2e.Err() == nil {
		return
	}
	switch kmsg.Key(key) {
	case kmsg.AddPartitionsToTxn, kmsg.Produce, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn:
		s.possible.Store(true)
	}
}

// Spent reports whether the Transactor refuses further transactions, although the outcome of its
// last one is known. Close it and make a new one, as after a failed commit.
func (t *Transactor) Spent() bool { return !t.v2() && t.strays.possible.Load() }
