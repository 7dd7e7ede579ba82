package payment

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/kafka"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/internal/testenv"
)

func TestPagesOfPendingPaymentsHoldAllThatCameBeforeThePass(t *testing.T) {
	t.Parallel()
	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t)})
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, Migrate(t.Context(), db))

	// More than a page is pending, then more than a scan is paid, and the last row is pending again.
	const first, dense, last = 100_000, 100_000 + recovery.PageSize + 1, 100_000 + 2*rowsPerScan
	require.NoError(t, db.Exec(fmt.Sprintf(`
		WITH RECURSIVE ids(n) AS (SELECT %d UNION ALL SELECT n + 1 FROM ids WHERE n < %[3]d)
		INSERT INTO payments (order_id, customer_id, amount, currency, payment_method, received_at, status)
		SELECT CAST(n AS text), 'c', 1, 'USD', 'pm', current_timestamp, CASE WHEN n < %[2]d OR n = %[3]d THEN 'pending' ELSE 'paid' END
		FROM ids`, first, dense, last)).Error)
	require.NoError(t, db.Exec(`UPDATE payments SET received_at = ? WHERE order_id = ?`, // by a clock that was ahead
		time.Now().UTC().Add(time.Hour), fmt.Sprint(first)).Error)
	var want, got []string
	for n := first; n < dense; n++ {
		want = append(want, fmt.Sprint(n))
	}

	pending := pendingPayments{db: db, clock: &database.Clock{}}
	end, err := pending.Last(t.Context())
	require.NoError(t, err)
	// Other producers choose their own ids, so an order that comes during the pass can sort anywhere.
	require.NoError(t, db.Exec(`INSERT INTO payments (order_id, customer_id, amount, currency, payment_method, received_at)
		VALUES ('0', 'c', 1, 'USD', 'pm', ?)`, time.Now().UTC().Add(time.Millisecond)).Error)
	for after := ""; after != end; {
		orders, through, err := pending.Pending(t.Context(), after, end)
		require.NoError(t, err)
		require.LessOrEqual(t, len(orders), recovery.PageSize)
		for _, order := range orders {
			got = append(got, order.OrderID)
		}
		after = through
	}
	require.Equal(t, append(want, fmt.Sprint(last)), got)
}

func TestAnOrderThatIsTooOldIsNotChargedWhenATriggerSkipsItsHold(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(deps *Deps) { deps.MaxResendAge = time.Hour })
	r.trigger(t, "UPDATE", "NEW.hold <> OLD.hold", skipRow)
	record := on(kafka.RetryTopic(0), r.record(t, aged(event("o1", cardGood), 2*time.Hour)))
	record.Headers = recovery.ResendHeaders("")
	require.Equal(t, "retry row_refused", r.try(t.Context(), record))
	require.Zero(t, r.fake.charges("o1"))
}
