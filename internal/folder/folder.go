// Package folder keeps a data folder to one process. Two that shared one would
// each overwrite what the other had recorded.
package folder

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gofrs/flock"

	"example.com/payonce/internal/text"
)

// Claim makes dir if it is missing, and refuses every other claim of the same
// kind, such as "broker", until release is called or the process dies.
func Claim(dir, kind string) (release func(), err error) {
	if err := text.CheckExpanded(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, kind+".lock"))
	locked, err := lock.TryLock()
	switch {
	case errors.Is(err, errors.ErrUnsupported), errors.Is(err, syscall.ENOLCK): // a file system without locks is still usable
	case err != nil:
		return nil, err
	case !locked:
		return nil, fmt.Errorf("another %s is using it", kind)
	}
	return func() { _ = lock.Unlock() }, nil
}
