package payment

import (
	"io/fs"
	"net/http"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/testenv"
)

func TestAReleasedLedgerShowsItsActivityAndTheKindsOfItsAttempts(t *testing.T) {
	t.Parallel()
	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	released := fstest.MapFS{}
	names, err := fs.Glob(migrations, "migrations/*/0000[1-5]_*")
	require.NoError(t, err)
	for _, name := range names {
		data, err := fs.ReadFile(migrations, name)
		require.NoError(t, err)
		released[name] = &fstest.MapFile{Data: data}
	}
	require.NoError(t, db.Migrate(t.Context(), name, released))

	at := time.Date(2026, time.March, 2, 10, 15, 0, 120e6, time.UTC)
	require.NoError(t, db.Exec(`INSERT INTO payment_pauses (paused, changed_by, reason, changed_at) VALUES (true, 'ann', 'prices', ?), (false, 'bob', '', ?)`,
		at, at.Add(time.Hour)).Error)
	require.NoError(t, db.Exec(`INSERT INTO payment_refunds VALUES
		('rf', 'try', 500, 'failed', 'resolved_as_failed', '', 1, ?, 1, 0, 1, 'cat', 'not there'), ('plain', 'try', 5, 'succeeded', '', 're_1', 1, 1, 1, 0, 1, '', '')`,
		millis.Of(at.Add(time.Minute))).Error)
	ends := map[attemptKind][3]string{
		kindTry: {"paid", "payment-retry-0"}, kindSweep: {"paid", "sweep"}, kindRecover: {"paid", "recover"}, kindDeadLetter: {"paid", "payment-dlq"},
		kindDiscard: {"failed", "payment-dlq", "discarded"}, kindCancel: {"failed", "sweep", "canceled_by_request"},
	}
	for kind, end := range ends {
		require.NoError(t, db.Exec(`
			INSERT INTO payments (order_id, customer_id, amount, currency, payment_method, received_at, settled_at, status, settled_topic, failure_code, setbacks)
			VALUES (?, 'c1', 1999, 'USD', 'good', ?, ?, ?, ?, ?, ?)`, string(kind), at, at, end[0], end[1], end[2],
			`{"entries":[{"topic":"orders","at":"2026-03-02T10:15:00Z","cause":"retryable_decline","answer":"declined"}],"omitted":3}`).Error)
	}

	require.NoError(t, Migrate(t.Context(), db))
	r := newRig(t, func(deps *Deps) { deps.DB = db })
	var page activity.Page
	require.Equal(t, http.StatusOK, r.request(t, http.MethodGet, "/v1/activity/payments", "", &page))
	require.Equal(t, []activity.Entry{
		{ID: 3, At: millis.Of(at.Add(time.Hour)), Action: "resume", By: "bob"},
		{
			ID: 2, At: millis.Of(at.Add(time.Minute)), Action: "resolve_refund", By: "cat", Reason: "not there",
			OrderID: "try", Target: "rf", Amount: 500, Currency: "USD", Outcome: "failed",
		},
		{ID: 1, At: millis.Of(at), Action: "pause", By: "ann", Reason: "prices"},
	}, page.Items)
	for kind := range ends {
		require.Equal(t, []attemptKind{kindTry, kind}, r.kinds(t, string(kind)))
		require.Equal(t, 3, r.load(t, string(kind)).detail().Omitted)
	}
}
