package main

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
)

func TestLoadNeverMixesBillingWithSampleOrders(t *testing.T) {
	t.Setenv("PAYONCE_RATE", "5") // meant for the generator: it neither stops billing nor starts sample orders
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("it called %s", r.URL) }))
	defer server.Close()
	for args, want := range map[string]string{
		"--file=a.csv --orders=5": "--orders is for sample orders",
		"--file=a.csv --json":     "--json is for sample orders",
		"--dry-run":               "--dry-run needs --file",
		"--file=":                 "--file is empty",
	} {
		err := run(t.Context(), append([]string{"load", "--url", server.URL}, strings.Fields(args)...))
		require.ErrorContains(t, err, want)
		coded, ok := errors.AsType[exitCoder](err)
		require.True(t, ok && coded.ExitCode() == 2, args)
	}
}

func TestHealthNamesTheChecksThatFail(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		httpserve.WriteProblem(w, httpserve.Problem{Status: http.StatusServiceUnavailable, Detail: "not ready: order database"})
	}))
	defer server.Close()
	command := healthCommand{URL: server.URL, Timeout: time.Minute}
	require.EqualError(t, command.Run(t.Context()), "not ready: HTTP 503 order database")
}
