// Package child is what the tests need of the operating system to run other programs.
package child

import (
	"os"
	"slices"
	"strings"
)

// EnvironWithout keeps the developer's own settings away from what a test starts.
func EnvironWithout(prefixes ...string) []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
}
