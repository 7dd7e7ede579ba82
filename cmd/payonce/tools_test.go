package main

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
)

func TestHealthNamesTheChecksThatFail(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		httpserve.WriteProblem(w, httpserve.Problem{Status: http.StatusServiceUnavailable, Detail: "not ready: order database"})
	}))
	defer server.Close()
	command := healthCommand{URL: server.URL, Timeout: time.Minute}
	require.EqualError(t, command.Run(t.Context()), "not ready: HTTP 503 order database")
}
