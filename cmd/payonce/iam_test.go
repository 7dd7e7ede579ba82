package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheProgramHasIAM(t *testing.T) {
	t.Parallel()
	require.NoError(t, parse(t, "setup", "--kafka-sasl=AWS_MSK_IAM").Setup.Parts.Kafka.Validate())
}
