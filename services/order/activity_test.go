package order

import (
	"io/fs"
	"net/http"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/activity"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/millis"
	"example.com/payonce/internal/testenv"
)

// activity returns the entries without their ids and times.
func (in *instance) activity() []activity.Entry {
	in.t.Helper()
	entries := decode[activity.Page](in.t, in.fetch(activityLog.Path), http.StatusOK).Items
	for i := range entries {
		assert.InDelta(in.t, int64(millis.Now()), int64(entries[i].At), 60_000)
		entries[i].ID, entries[i].At = 0, 0
	}
	return entries
}

func TestRefundsAndSignedRequestsAreOnRecordOnce(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	cancelled, captured, refunded := in.place("a", sample).ID, in.placeAuthorized("b", sample), in.placePaid("c", sample)
	decode[answer](t, in.ask(in.place("d", sample).ID, "cancel", "", `{"by":" "}`), http.StatusAccepted)
	decode[answer](t, in.ask(in.placeAuthorized("e", sample), "capture", "", ""), http.StatusAccepted)
	refusal(t, in.ask(refunded, "cancel", "", `{"by":"ana"}`), http.StatusConflict)

	part := decode[refund](t, in.ask(refunded, "refunds", "part", `{"amount":500}`), http.StatusAccepted)
	var rest refund
	for _, body := range []string{`{"by":" ana ","reason":"a\u001b[2Jb"}`, `{"by":"bo"}`, ""} {
		decode[answer](t, in.ask(cancelled, "cancel", "", body), http.StatusAccepted)
		decode[answer](t, in.ask(captured, "capture", "", body), http.StatusAccepted)
		rest = decode[refund](t, in.ask(refunded, "refunds", "rest", body), http.StatusAccepted)
	}
	const reason = `a\x1b[2Jb`
	assert.Equal(t, []activity.Entry{
		{Action: "refund", By: "ana", Reason: reason, OrderID: refunded, Target: rest.ID, Amount: 1499, Currency: "USD"},
		{Action: "capture", By: "ana", Reason: reason, OrderID: captured, Amount: 1999, Currency: "USD"},
		{Action: "cancel", By: "ana", Reason: reason, OrderID: cancelled},
		{Action: "refund", OrderID: refunded, Target: part.ID, Amount: 500, Currency: "USD"},
	}, in.activity())

	for field, value := range map[string]string{"by": strings.Repeat("x", maxTextBytes+1), "reason": strings.Repeat("x", maxReasonBytes+1)} {
		for _, operation := range []string{"cancel", "capture", "refunds"} {
			w := in.ask(cancelled, operation, "k", `{"`+field+`":"`+value+`"}`)
			assert.Equal(t, field, decode[httpserve.Problem](t, w, http.StatusUnprocessableEntity).Field)
		}
	}
}

func TestRefundsFromBeforeTheActivityListAreOnIt(t *testing.T) {
	t.Parallel()
	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t)})
	require.NoError(t, err)
	defer db.Close()
	earlier := fstest.MapFS{}
	names, err := fs.Glob(migrations, "migrations/*/0000[1-6]_*.sql")
	require.NoError(t, err)
	for _, name := range names {
		data, err := migrations.ReadFile(name)
		require.NoError(t, err)
		earlier[name] = &fstest.MapFile{Data: data}
	}
	require.NoError(t, db.Migrate(t.Context(), serviceName, earlier))
	at := time.Date(2026, 1, 2, 3, 4, 5, 678_000_000, time.UTC)
	require.NoError(t, db.Exec(`INSERT INTO orders (id, idempotency_key, customer_id, amount, currency, payment_method, created_at)
		VALUES ('o', 'k', 'c', 9, 'EUR', 'pm', ?)`, at).Error)
	require.NoError(t, insertRefunds(db.DB, []refund{
		{orderID: "o", ID: "rf_a", Amount: 2, CreatedAt: timestamp(at.Add(time.Hour))},
		{orderID: "o", ID: "rf_b", Amount: 3, CreatedAt: timestamp(at)},
		{orderID: "o", ID: "re_by_hand", Amount: 4, CreatedAt: timestamp(at)},
	}))

	require.NoError(t, Migrate(t.Context(), db))
	var entries []activity.Entry
	require.NoError(t, db.Table(activityLog.Table).Order("id").Find(&entries).Error)
	assert.Equal(t, []activity.Entry{
		{ID: 1, At: millis.Of(at), Action: "refund", OrderID: "o", Target: "rf_b", Amount: 3, Currency: "EUR"},
		{ID: 2, At: millis.Of(at.Add(time.Hour)), Action: "refund", OrderID: "o", Target: "rf_a", Amount: 2, Currency: "EUR"},
	}, entries)
}
