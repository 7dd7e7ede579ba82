package child

import (
	"errors"
)

// Freeze is not possible on Windows.
func (p *Process) Freeze() error { return errors.ErrUnsupported }

// AwaitFrozen is not possible on Windows.
func (p *Process) AwaitFrozen() error { return errors.ErrUnsupported }

// Thaw is not possible on Windows.
func (p *Process) Thaw() error { return errors.ErrUnsupported }
