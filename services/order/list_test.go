package order

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
)

// all follows next to the last page.
func (in *instance) all(query string) []answer {
	in.t.Helper()
	var orders []answer
	for after := ""; ; {
		got := decode[struct {
			Items []answer
			Next  *string
		}](in.t, in.fetch("/v1/orders?"+query+"&after="+after), http.StatusOK)
		orders = append(orders, got.Items...)
		if got.Next == nil {
			return orders
		}
		after = *got.Next
	}
}

func TestListingFiltersAndPagesInEitherOrder(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	assert.JSONEq(t, `{"items":[],"next":null}`, in.fetch("/v1/orders").Body.String())

	customers := []string{"2026-01-02 03:04:05", `'; DROP TABLE orders; -- ? @name <b>é`}
	var orders []answer
	for i := range 12 {
		placed := in.place(fmt.Sprint(i), with(`"c1"`, strconv.Quote(customers[i%2])))
		if final := []status{pending, paid, failed}[i%3]; final != pending {
			_, err := in.results.writes.Do(t.Context(), outcome{orderID: placed.ID, status: final})
			require.NoError(t, err)
		}
		orders = append(orders, in.order(placed.ID))
		require.Equal(t, customers[i%2], orders[i].CustomerID)
	}
	from, ended, east := orders[5].CreatedAt, *orders[7].CompletedAt, time.FixedZone("", 2*60*60)
	eastward := from.In(east).Format(time.RFC3339Nano)

	for query, wanted := range map[string]func(answer) bool{
		"status=":                          func(answer) bool { return true },
		"limit=1":                          func(answer) bool { return true },
		"limit=1000":                       func(answer) bool { return true },
		"limit=2&status=PENDING":           func(o answer) bool { return o.Status == pending },
		"limit=3&status=paid":              func(o answer) bool { return o.Status == paid },
		"status=failed":                    func(o answer) bool { return o.Status == failed },
		"limit=2&created_from=" + eastward: func(o answer) bool { return !o.CreatedAt.Before(from) },
		"limit=2&created_to=" + eastward:   func(o answer) bool { return o.CreatedAt.Before(from) },
		"created_to=1900-01-01T00:00:00Z":  func(answer) bool { return false },
		"limit=2&completed_from=" + ended.In(east).Format(time.RFC3339Nano): func(o answer) bool {
			return o.Status != pending && !o.CompletedAt.Before(ended)
		},
		"created_from=1900-01-01T00:00:00Z": func(answer) bool { return true },
		"created_from=9999-01-01T00:00:00Z": func(answer) bool { return false },
		"created_from=" + from.Add(time.Microsecond).Format(time.RFC3339Nano): func(o answer) bool {
			return o.CreatedAt.After(from)
		},
		"status=pending&customer_id=" + url.QueryEscape(customers[0]): func(o answer) bool {
			return o.Status == pending && o.CustomerID == customers[0]
		},
		"limit=1&status=paid&customer_id=" + url.QueryEscape(customers[1]): func(o answer) bool {
			return o.Status == paid && o.CustomerID == customers[1]
		},
	} {
		var want []answer
		for _, o := range orders {
			if wanted(o) {
				want = append(want, o)
			}
		}
		assert.Equal(t, want, in.sloppy().all(query), query)
		slices.Reverse(want)
		assert.Equal(t, want, in.sloppy().all(query+"&order=DESC"), query)
	}
	assert.Equal(t, orders[0], in.order(strings.ToUpper(orders[0].ID)))
}

func TestListsOfALargeCustomerAreWhole(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()
	// Of these, the first 3 are pending, and the last 3 ended after all the others.
	const size = fewOrders + 2*defaultLimit
	p.exec(fmt.Sprintf(`
		WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
		INSERT INTO orders (id, idempotency_key, customer_id, amount, currency, payment_method, status, created_at)
		SELECT '01000000-0000-7000-8000-' || (100000000000 + i), 'key' || i, 'large', i, 'USD', 'pm', 'pending', CURRENT_TIMESTAMP FROM n`, size))
	require.NoError(t, p.deps.DB.Exec(`UPDATE orders SET status = 'paid', completed_at = ? WHERE amount > 3`, time.Unix(1, 0).UTC()).Error)
	require.NoError(t, p.deps.DB.Exec(`UPDATE orders SET completed_at = ? WHERE amount > ?`, time.Now().UTC(), size-3).Error)
	in.place("of another customer", sample)
	for query, want := range map[string][]int64{
		"status=pending":                      {1, 2, 3},
		"completed_from=2020-01-01T00:00:00Z": {size - 2, size - 1, size},
		"after=01000000-0000-7000-8000-100000000002&status=paid&limit=2": {4, 5},
	} {
		var got []int64
		for _, o := range decode[struct{ Items []answer }](t, in.fetch("/v1/orders?customer_id=large&"+query), http.StatusOK).Items {
			got = append(got, o.Amount)
		}
		assert.Equal(t, want, got, query)
	}
}

func TestBadQueriesAreRefusedNamingTheParameter(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	for _, query := range []string{
		"status=done", "status=paid&status=failed", "limit=0", "limit=1001", "limit=ten", "after=1",
		"customer_id=%00", "customer_id=%ff", "created_from=01/02/2026", "customer=c1",
		"order=newest", "created_to=tomorrow", "completed_from=1", "reference=%00", "reference=",
		"q=%00", "q=%ff", "q=" + strings.Repeat("x", maxSearchBytes+1),
	} {
		name, _, _ := strings.Cut(query, "=")
		assert.Equal(t, name, decode[httpserve.Problem](t, in.fetch("/v1/orders?"+query), http.StatusBadRequest).Field)
	}
	assert.Equal(t, http.StatusBadRequest, in.fetch("/v1/orders?status=%zz").Code)
	for _, id := range []string{"01900000-0000-7000-8000-000000000000", "1", "%00", "%ff"} {
		assert.Equal(t, http.StatusNotFound, in.fetch("/v1/orders/"+id).Code)
	}
}
