package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheAuditRefusesFlagsThatItWouldHaveToIgnore(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--resolve= --by=ann --reason=x":          "needs a finding's id",
		"--resolve=a.b.c --by=ann":                "--by and --reason",
		"--resolve=a.b.c --by=a --reason=x --csv": "no filter or list",
		"--by=ann":        "go with --resolve",
		"--limit=0":       "use 1 to 1000",
		"--all --limit=5": "leave out --limit",
		"--kind=typo":     "must be one of lost",
		"--serve --resolve=a.b.c --by=a --reason=x": "--serve only runs",
	} {
		parser, err := newParser(t.Context(), &cli{})
		require.NoError(t, err)
		parsed, err := parser.Parse(strings.Fields("audit " + args))
		require.NoError(t, err)
		command := parsed.Selected().Target.Addr().Interface().(*auditCommand)
		require.ErrorContains(t, command.checkFlags(), want, args)
	}
}

func TestTheAuditRefusesAProviderURLWithAPasswordAndDoesNotRepeatIt(t *testing.T) {
	t.Parallel()
	command := auditCommand{ProviderURL: "http://user:secret@127.0.0.1"}
	_, err := command.deps(pipeline{process: &process{}})
	require.ErrorContains(t, err, "--provider-url")
	require.NotContains(t, err.Error(), "secret")
}
