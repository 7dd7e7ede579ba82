package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite docs/configuration.md")

const configurationPage = "../../docs/configuration.md"

const configurationIntro = `# Configuration

<!-- Generated from the flags by cmd/payonce/configuration_test.go. To rewrite it: make docs -->

A flag wins over its variable, and the variable over the default. An empty variable counts as not set. Give keys and
passwords as [files](secrets.md) or variables, since other users of a machine can see a command line. Lists take commas, and durations a unit: 250ms, 10s, 1h.

A command ignores the variables of flags that it lacks, so one environment can serve them all.
`

func TestConfigurationPageMatchesTheFlags(t *testing.T) {
	t.Parallel()
	parser, err := newParser(t.Context(), &cli{})
	require.NoError(t, err)
	want := renderConfiguration(parser.Model.Node)
	if *update {
		require.NoError(t, os.WriteFile(configurationPage, []byte(want), 0o644))
	}
	page, err := os.ReadFile(configurationPage)
	require.NoError(t, err)
	require.Equal(t, want, strings.ReplaceAll(string(page), "\r\n", "\n"), "docs/configuration.md is out of date: run `make docs`")
}

// flagUse is a flag as one command has it.
type flagUse struct {
	*kong.Flag
	command string
}

func renderConfiguration(root *kong.Node) string {
	var page strings.Builder
	page.WriteString(configurationIntro + "\n## Commands\n\n| command | what it does |\n|---|---|\n")

	var names []string
	uses := map[string][]flagUse{}
	var visit func(parent *kong.Node, prefix string)
	visit = func(parent *kong.Node, prefix string) {
		for _, node := range parent.Children {
			command := prefix + node.Name
			fmt.Fprintf(&page, "| `%s` | %s |\n", command, markdownText(node.Help))
			for _, f := range node.Flags {
				if f.Hidden {
					continue
				}
				if uses[f.Name] == nil {
					names = append(names, f.Name)
				}
				uses[f.Name] = append(uses[f.Name], flagUse{f, command})
			}
			visit(node, command+" ")
		}
	}
	visit(root, "")

	var groups, others []string
	rows := map[string]string{}
	for _, name := range names {
		section, grouped := flagSection(uses[name])
		switch {
		case rows[section] != "":
		case grouped:
			groups = append(groups, section)
		default:
			others = append(others, section)
		}
		rows[section] += flagRow(uses[name])
	}
	for _, section := range append(groups, others...) {
		fmt.Fprintf(&page, "\n## %s\n\n| flag and variable | default | commands | meaning |\n|---|---|---|---|\n%s", section, rows[section])
	}
	return page.String()
}

// flagSection is the flag's heading in --help, or else the one command that has it.
func flagSection(uses []flagUse) (title string, grouped bool) {
	first, _, _ := strings.Cut(uses[0].command, " ")
	if i := slices.IndexFunc(uses, func(u flagUse) bool { return u.Group != nil }); i >= 0 {
		return uses[i].Group.Title, true
	}
	if slices.ContainsFunc(uses, func(u flagUse) bool { return !strings.HasPrefix(u.command+" ", first+" ") }) {
		return "Several commands", false
	}
	return "Only `" + first + "`", false
}

func flagRow(uses []flagUse) string {
	var commands []string
	for _, use := range uses {
		commands = append(commands, use.command)
	}
	variable := perCommand(uses, func(u flagUse) string {
		if len(u.Envs) == 0 || u.Envs[0] == "-" {
			return "no variable"
		}
		return "`" + u.Envs[0] + "`"
	})
	fallback := perCommand(uses, func(u flagUse) string {
		if u.Default == "" {
			return ""
		}
		return "`" + u.Default + "`"
	})
	help := perCommand(uses, func(u flagUse) string { return markdownText(u.Help) })
	return fmt.Sprintf("| `--%s`<br>%s | %s | %s | %s |\n", uses[0].Name, variable, fallback, strings.Join(commands, ", "), help)
}

// perCommand gives a property once if every command agrees on it, and otherwise says whose each value is.
func perCommand(uses []flagUse, property func(flagUse) string) string {
	var values []string
	commands := map[string][]string{}
	for _, use := range uses {
		value := property(use)
		if commands[value] == nil {
			values = append(values, value)
		}
		commands[value] = append(commands[value], use.command)
	}
	if len(values) > 1 {
		for i, value := range values {
			values[i] = fmt.Sprintf("*%s:* %s", strings.Join(commands[value], ", "), cmp.Or(value, "none"))
		}
	}
	return strings.Join(values, "<br>")
}

var markdownText = strings.NewReplacer("|", `\|`, "<", "&lt;", "*", `\*`).Replace
