package mockprovider

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// An answer is enough to write the same reply again, in a few bytes.
type answer struct {
	Verdict verdict `json:"verdict,omitempty"`
	Outcome outcome `json:"outcome,omitempty"` // of a refund or a dispute
	State   state   `json:"state"`
	Index   uint32  `json:"index"` // of an intent, unless Verdict names another kind of object
}

// A usedKey is an idempotency key with its first answer. Key and Request are
// digests, so that its size does not depend on what callers send.
type usedKey struct {
	Key     uint64 `json:"key"`
	Request uint64 `json:"request"`
	At      int64  `json:"at"` // Unix nanoseconds
	Answer  answer `json:"answer"`
}

func digest(s string) uint64 {
	sum := sha256.Sum256([]byte(s))
	return binary.BigEndian.Uint64(sum[:])
}

// keyCache holds used keys, oldest first. It has no pointers for the garbage
// collector to follow.
type keyCache struct {
	queue   []usedKey
	serials map[uint64]int // a key's place in queue, plus dropped
	dropped int
}

func (c *keyCache) find(key uint64) (usedKey, bool) {
	serial, ok := c.serials[key]
	if !ok {
		return usedKey{}, false
	}
	return c.queue[serial-c.dropped], true
}

func (c *keyCache) add(k usedKey) {
	if c.serials == nil {
		c.serials = map[uint64]int{}
	}
	c.serials[k.Key] = c.dropped + len(c.queue)
	c.queue = append(c.queue, k)
}

// forget drops the keys used at or before until, and reports whether there were any.
func (c *keyCache) forget(until int64) bool {
	n := 0
	for ; n < len(c.queue) && c.queue[n].At <= until; n++ {
		delete(c.serials, c.queue[n].Key)
	}
	c.queue = c.queue[n:]
	c.dropped += n
	// Neither a map nor a slice gives memory back, so start afresh once most of it is dead.
	if c.dropped > len(c.queue) {
		c.queue, c.dropped = slices.Concat(c.queue), 0
		c.serials = make(map[uint64]int, len(c.queue))
		for serial, k := range c.queue {
			c.serials[k.Key] = serial
		}
	}
	return n > 0
}
