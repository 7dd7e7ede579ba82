package preflight

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
)

func TestAServerThatCannotWorkIsRefused(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	check := func(version int, encoding string, connections int) error {
		server := database.Server{Version: version, Encoding: encoding, ConnectionLimit: connections, PoolSize: 10}
		var checks []Check
		for _, check := range []func(database.Server) (string, error){checkVersion, checkEncoding, checkConnections} {
			checks = append(checks, Check{Run: func(context.Context) (string, error) { return check(server) }})
		}
		return Run(t.Context(), slog.New(slog.NewTextHandler(&log, nil)), checks...)
	}
	require.NoError(t, check(14, "UTF8", 13))
	require.ErrorContains(t, check(13, "UTF8", 100), "upgrade it to 14")
	require.ErrorContains(t, check(17, "SQL_ASCII", 100), "ENCODING 'UTF8'")
	require.ErrorContains(t, check(17, "UTF8", 3), "raise max_connections")
	assert.Empty(t, log.String())

	require.NoError(t, check(17, "UTF8", 4))
	assert.Contains(t, log.String(), "raise max_connections")
}
