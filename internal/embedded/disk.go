package embedded

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"example.com/payonce/internal/backoff"
)

// probeBytes is how much room the folder must have before the broker goes on.
const probeBytes = 1 << 20

// diskGuard freezes the broker while its folder takes no writes.
//
// When kfake cannot write a transaction's marker it only logs that, and readers are then shown
// aborted records. It logs from the goroutine that serves every request, so a logger that does
// not return stops it at the first failed write. Clients take that for an outage, and wait.
type diskGuard struct {
	ctx     context.Context
	dir     string
	failure atomic.Pointer[error]
}

// Logf implements kfake.Logger.
func (g *diskGuard) Logf(_ kfake.LogLevel, _ string, args ...any) {
	for _, arg := range args {
		if err, ok := arg.(*fs.PathError); ok {
			g.awaitRoom(err)
			if err := cutTornEntry(err.Path); err != nil {
				slog.Warn("the embedded broker could not mend a half-written file", "error", err)
			}
		}
	}
}

// cutTornEntry removes the part of an entry that a failed write has left at the end of a file.
// kfake would append after it, and at the next start read nothing from there on.
func cutTornEntry(path string) error {
	const indexEntryBytes, logHeaderBytes = 15, 8
	extension := filepath.Ext(path)
	if extension != ".idx" && extension != ".log" {
		return nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if extension == ".idx" {
		return os.Truncate(path, int64(len(content)-len(content)%indexEntryBytes))
	}
	rest := content
	for len(rest) >= logHeaderBytes {
		size := logHeaderBytes + int(binary.LittleEndian.Uint32(rest))
		if size > len(rest) {
			break
		}
		rest = rest[size:]
	}
	return os.Truncate(path, int64(len(content)-len(rest)))
}

func (g *diskGuard) awaitRoom(cause error) {
	if g.probe() == nil {
		return
	}
	failure := fmt.Errorf("the embedded broker cannot write, and waits until there is room under --data: %w", cause)
	slog.Warn(failure.Error())
	g.failure.Store(&failure)
	defer g.failure.Store(nil)
	for backoff.Sleep(g.ctx, 250*time.Millisecond) == nil && g.probe() != nil {
	}
}

func (g *diskGuard) probe() error {
	path := filepath.Join(g.dir, "probe.tmp")
	return errors.Join(os.WriteFile(path, make([]byte, probeBytes), 0o600), os.RemoveAll(path))
}

func (g *diskGuard) ready() error {
	if failure := g.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}
