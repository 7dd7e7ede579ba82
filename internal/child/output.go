package child

import (
	"bytes"
	"os"
	"sync"
)

// outputBuffer can be read while the child writes to it.
type outputBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *outputBuffer) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(b)
}

func (o *outputBuffer) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

// outputFile is one process's part of a log that earlier processes may have written to.
type outputFile struct {
	path string
	from int64
}

func (o outputFile) String() string {
	content, err := os.ReadFile(o.path)
	if err != nil {
		return err.Error()
	}
	return string(content[min(o.from, int64(len(content))):])
}
