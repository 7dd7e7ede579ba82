package testenv

import (
	"bufio"
	"io"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// StripeMockURL starts stripe-mock, Stripe's own server that checks each request against
// the description of its API. It skips the test if that program is not installed.
func StripeMockURL(t testing.TB) string {
	t.Helper()
	program, err := exec.LookPath("stripe-mock")
	if err != nil {
		skipUnlessRequired(t, "stripe-mock is not on the PATH: .ci/install.sh has the `go install` line")
	}
	// Without an address for HTTPS too, it would listen for that on every interface.
	server := exec.CommandContext(t.Context(), program, "-http-addr", "127.0.0.1:0", "-https-addr", "127.0.0.1:0")
	server.Stderr = t.Output()
	output, err := server.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, server.Start())
	var draining sync.WaitGroup
	t.Cleanup(func() {
		draining.Wait()
		_ = server.Wait() // the end of the test has killed it
	})

	for lines := bufio.NewScanner(output); lines.Scan(); {
		if address, ok := strings.CutPrefix(lines.Text(), "Listening for HTTP at address: "); ok {
			draining.Go(func() { _, _ = io.Copy(io.Discard, output) })
			return "http://" + address
		}
	}
	t.Fatal("stripe-mock ended before it listened")
	return ""
}
