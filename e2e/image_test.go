package e2e

import (
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
	"github.com/stretchr/testify/require"
)

// .dockerignore is an allow-list, so a new top-level folder would break only the image's build.
func TestDockerIsSentEveryFileThatTheBinaryIsBuiltFrom(t *testing.T) {
	t.Parallel()
	rules, err := os.Open("../.dockerignore")
	require.NoError(t, err)
	defer rules.Close()
	patterns, err := ignorefile.ReadAll(rules)
	require.NoError(t, err)

	const module = "example.com/payonce/"
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f",
		`{{.ImportPath}} {{join .GoFiles " "}} {{join .EmbedFiles " "}}`, module+"cmd/payonce").Output()
	require.NoError(t, err)
	needed := []string{"go.mod", "go.sum"}
	for line := range strings.Lines(string(out)) {
		if line, ours := strings.CutPrefix(line, module); ours {
			folder, files, _ := strings.Cut(line, " ")
			for file := range strings.FieldsSeq(files) {
				needed = append(needed, path.Join(folder, file))
			}
		}
	}
	require.Contains(t, needed, "schemas/order_created.avsc")
	for _, file := range needed {
		ignored, err := patternmatcher.MatchesOrParentMatches(file, patterns)
		require.NoError(t, err)
		require.False(t, ignored, "the image cannot be built without %s: allow its folder in .dockerignore", file)
	}
}
