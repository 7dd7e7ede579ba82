package main

import (
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/require"
)

func parse(t *testing.T, args ...string) *cli {
	t.Helper()
	commands := &cli{}
	parser, err := newParser(t.Context(), commands)
	require.NoError(t, err)
	_, err = parser.Parse(args)
	require.NoError(t, err)
	return commands
}

func TestAnEmptyVariableGivesTheDefault(t *testing.T) {
	parser, err := newParser(t.Context(), &cli{})
	require.NoError(t, err)
	want := parse(t, "demo")

	for _, empty := range []string{"", "\r"} {
		require.NoError(t, kong.Visit(parser.Model, func(node kong.Visitable, next kong.Next) error {
			if flag, ok := node.(*kong.Flag); ok {
				for _, variable := range flag.Envs {
					t.Setenv(variable, empty)
				}
			}
			return next(nil)
		}))
		require.Equal(t, want, parse(t, "demo"))
	}
}

func TestAVariableLosesItsLineEndingButAPasswordKeepsItsSpaces(t *testing.T) {
	t.Setenv("PAYONCE_SESSION_TIMEOUT", " 9s\r")
	t.Setenv("PAYONCE_KAFKA_SASL", "plain\r\n")
	t.Setenv("PAYONCE_KAFKA_USERNAME", "shop\n")
	t.Setenv("PAYONCE_KAFKA_PASSWORD", " two words \n")
	cluster := parse(t, "setup").Setup.Parts.Kafka
	require.Equal(t, 9*time.Second, cluster.SessionTimeout)
	require.Equal(t, "shop", cluster.Security.Username)
	require.Equal(t, " two words ", cluster.Security.Password)
}

func TestALeadingZeroDoesNotMakeANumberOctal(t *testing.T) {
	t.Setenv("PAYONCE_ORDERS", "010")
	require.Equal(t, 10, parse(t, "load").Load.Load.Orders)
}
