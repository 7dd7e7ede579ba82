package e2e

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// findAll returns the pattern's first group for each match in a file, and demands that there is one.
func findAll(t *testing.T, pattern, file string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(readFile(t, file), -1) {
		found = append(found, match[1])
	}
	require.NotEmpty(t, found, "%s has no %s", file, pattern)
	return found
}

func TestComposeRunsTheKafkaThatTheTestsRun(t *testing.T) {
	t.Parallel()
	broker := findAll(t, `<kafka.version>(.*)<`, "../deploy/kafka/pom.xml")[0]
	for _, file := range composeFiles(t) {
		for name, service := range loadCompose(t, file, "*").Services {
			switch {
			case name == "mirror-maker":
				require.Equal(t, "apache/kafka:"+findAll(t, `connect-mirror</artifactId>\s*<version>(.*)<`, "regions/pom.xml")[0], service.Image)
			case service.Environment["KAFKA_NODE_ID"] != nil:
				require.Equal(t, "apache/kafka:"+broker, service.Image, "%s in %s", name, file)
			}
		}
	}
}

func TestTheWorkflowsAndTheImageTakeTheLatestPatchOfOurGo(t *testing.T) {
	t.Parallel()
	release := findAll(t, `(?m)^go (\d+\.\d+)`, "../go.mod")[0]
	for _, version := range findAll(t, `golang:([\d.]+)`, "../Dockerfile") {
		require.Equal(t, release, version, "Dockerfile")
	}
	workflows, err := filepath.Glob("../.github/workflows/*.yml")
	require.NoError(t, err)
	for _, file := range workflows {
		text := readFile(t, file)
		latest := regexp.MustCompile(`go-version: ` + regexp.QuoteMeta(release) + `\.x.*\s+check-latest: true`)
		require.Len(t, latest.FindAllString(text, -1), strings.Count(text, "actions/setup-go@"), "each setup-go in %s must match %s", file, latest)
	}
}
