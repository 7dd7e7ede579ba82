package text

import (
	"fmt"
	"os"
	"regexp"
)

// placeholder matches a variable of a shell, of make or Kubernetes, of Windows, or of a template.
var placeholder = regexp.MustCompile(`^["']?(\$(env:)?\w+|\$\{.*\}|\$\(.*\)|%\w+%|\{\{.*\}\})["']?$`)

// CheckExpanded refuses a path that is only a variable's name. Data would go to
// a file of that name, where nobody looks for it.
func CheckExpanded(path string) error {
	if !placeholder.MatchString(path) {
		return nil
	}
	advice := "give its value"
	if _, err := os.Stat(path); err == nil {
		advice += fmt.Sprintf("; an earlier run kept data under that name, and './%s' opens it", Clean(path, 100))
	}
	return fmt.Errorf("the variable %s was not expanded: %s", Clean(path, 100), advice)
}
