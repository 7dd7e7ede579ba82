package database

// Running reports whether the Batcher has a goroutine.
func (b *Batcher[In, Out]) Running() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.running
}
