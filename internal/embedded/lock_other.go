//go:build !(linux || darwin || freebsd || netbsd || openbsd)

package embedded

import "os"

// Without flock, nothing keeps a second broker out of a folder.

func lock(*os.File) error { return nil }

func unlock(*os.File) {}
