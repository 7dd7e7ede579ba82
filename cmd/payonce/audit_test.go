package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheAuditRefusesAProviderURLWithAPasswordAndDoesNotRepeatIt(t *testing.T) {
	t.Parallel()
	command := auditCommand{ProviderURL: "http://user:secret@127.0.0.1"}
	_, err := command.deps(pipeline{process: &process{}})
	require.ErrorContains(t, err, "--provider-url")
	require.NotContains(t, err.Error(), "secret")
}
