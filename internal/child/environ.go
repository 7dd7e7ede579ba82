package child

import (
	"os"
	"slices"
	"strings"
)

// EnvironWithout keeps the developer's own settings away from a child.
func EnvironWithout(prefixes ...string) []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
}
