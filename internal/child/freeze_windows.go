package child

import (
	"errors"
	"os"
)

// Freeze is not possible on Windows.
func Freeze(*os.Process) error { return errors.ErrUnsupported }

// AwaitFrozen is not possible on Windows.
func AwaitFrozen(*os.Process) error { return errors.ErrUnsupported }

// Thaw is not possible on Windows.
func Thaw(*os.Process) error { return errors.ErrUnsupported }
