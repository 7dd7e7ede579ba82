package logship

import "sync"

// buffer bounds the entries between a caller and the broker's answer. An entry
// keeps its room while the Kafka client has it, so these are the only bounds.
type buffer struct {
	// queue has a place for every entry that has room, so a send never waits.
	queue    chan []byte
	maxBytes int

	mu             sync.Mutex
	records, bytes int
}

func newBuffer(maxRecords, maxBytes int) *buffer {
	return &buffer{queue: make(chan []byte, maxRecords), maxBytes: maxBytes}
}

// offer queues a copy of the entry, if there is room.
func (b *buffer) offer(entry []byte) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.records == cap(b.queue) || b.bytes+len(entry) > b.maxBytes {
		return false
	}
	b.records++
	b.bytes += len(entry)
	b.queue <- append([]byte(nil), entry...)
	return true
}

// release gives back the room of an entry that was taken from the queue.
func (b *buffer) release(entry []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.records--
	b.bytes -= len(entry)
}
