package e2e

import (
	"encoding/csv"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/money"
	"example.com/payonce/internal/testenv"
)

func TestBillingAMonthChargesNoInvoiceTwice(t *testing.T) {
	t.Parallel()
	rows := 400 // the embedded parts have a time budget, and real ones bill the whole month
	if testenv.RealDatabase() {
		rows = 2000
	}
	// One row in a hundred has each of these fates. Only the last is not mended by healing the mock.
	const noFunds, deadLetter, flaky, forGood = 0, 1, 2, 3
	mock := rig.Exec(t, nil, "provider", "--listen=127.0.0.1:0").URL() // the rig's own would keep every call
	p := rig.Start(t, "PAYONCE_PROVIDER_URL="+mock)
	cards := map[int]string{
		noFunds: saveCard(t, mock, "pm_mock_funds_later"), deadLetter: saveCard(t, mock, "pm_mock_broken"),
		flaky: saveCard(t, mock, "pm_mock_flaky_1"), forGood: saveCard(t, mock, "pm_mock_do_not_try_again"),
	}
	healthy := saveCard(t, mock, "pm_card_visa")
	write := func(month string) string {
		var file strings.Builder
		file.WriteString("reference,customer_id,amount,currency,payment_method,provider_customer,metadata.plan\n")
		for i := range rows {
			card, special := cards[i%100]
			if !special {
				card = healthy
			}
			fmt.Fprintf(&file, "%s-invoice-%d,c%d,%d,USD,%s,monthly\n", month, i, i, 1000+i, card)
		}
		path := filepath.Join(t.TempDir(), month+".csv")
		require.NoError(t, os.WriteFile(path, []byte(file.String()), 0o600))
		return path
	}
	bill := func(path, api string) *rig.Process {
		return p.Exec("load", "--file", path, "--url", api, "--dead-letters-url", p.Retry.URL())
	}
	// account compares each row's result with the provider's intents. Rows of other fates must be paid.
	account := func(path string, unpaid map[int]string) map[string][]billedIntent {
		results, intents := readResults(t, path+".results.csv"), intentsByReference(t, mock)
		require.Len(t, results, rows)
		for i, result := range results {
			charges := slices.DeleteFunc(slices.Clone(intents[result["reference"]]), func(in billedIntent) bool { return in.Status != "succeeded" })
			if want, ok := unpaid[i%100]; ok {
				require.Equal(t, want, strings.TrimSpace(result["status"]+" "+result["failure_code"]+" "+result["try_again"]), result)
				require.Empty(t, charges, result)
				continue
			}
			require.Equal(t, "paid", result["status"], result)
			require.Len(t, charges, 1, result)
			require.Equal(t, []any{result["provider_ref"], result["order_id"], int64(1000 + i), "monthly"},
				[]any{charges[0].ID, charges[0].Metadata["order_id"], charges[0].Amount, charges[0].Metadata["plan"]})
		}
		return intents
	}

	// The first run is killed halfway, while the API has stored orders that it has not heard of.
	march := write("march")
	var posts atomic.Int64
	first := bill(march, rig.Proxy(t, p.Order.URL(), func(r *http.Response) {
		if r.Request.Method == http.MethodPost && posts.Add(1) > int64(rows/2) {
			<-r.Request.Context().Done()
		}
	}))
	testenv.Eventually(t, "half of the rows to be sent", func() bool { return posts.Load() > int64(rows/2) })
	first.Kill()

	require.Equal(t, 3, bill(march, p.Order.URL()).Wait())
	account(march, map[int]string{noFunds: "failed insufficient_funds yes", deadLetter: "pending", forGood: "failed processing_error no"})

	// Every dead letter is replayed, and then two runs bill the same file at once.
	require.Equal(t, http.StatusOK, rig.Call(t, http.MethodPut, mock+"/mock/faults", `{"healed":true}`).Status)
	letters := p.Letters("state=open")
	require.Len(t, letters, rows/100)
	for _, letter := range letters {
		p.Replay(letter)
	}
	one, other := bill(march, p.Order.URL()), bill(march, p.Order.URL())
	require.Equal(t, []int{3, 3}, []int{one.Wait(), other.Wait()})
	declined := map[int]string{forGood: "failed processing_error no"}
	intents := account(march, declined)
	for i := forGood; i < rows; i += 100 {
		assert.Len(t, intents[fmt.Sprint("march-invoice-", i)], 1, "a card with advice not to try again")
	}

	// The next month differs only in its references. Every row is tried, and only the dead cards fail.
	april := write("april")
	next := bill(april, p.Order.URL())
	require.Equal(t, 3, next.Wait())
	account(april, declined)
	totals := map[bool]int64{}
	for i := range rows {
		totals[i%100 != forGood] += int64(1000 + i)
	}
	assert.Regexp(t, fmt.Sprintf(`paid +%d rows +%s\nfailed +%d rows +%s`,
		rows-rows/100, money.Format(totals[true], "USD"), rows/100, money.Format(totals[false], "USD")), next.Output())
}

func TestBillingAtTheRateLimitLetsCustomersThrough(t *testing.T) {
	t.Parallel()
	run := rig.BillAtRate(t, 100, 25, 25)
	assert.Less(t, run.Limited*100, run.Calls, "429s")
	// A second or two of the provider's rate is 12 to 25 rows. Behind the whole file, the first would see 75 pass.
	assert.Less(t, slices.Max(run.Passed), 40, "rows charged while a customer waited")
}

// saveCard saves a card with a fate to a new customer, and returns the two cells that name them.
func saveCard(t *testing.T, mock, fate string) string {
	post := func(path, form string) string {
		answer := rig.Call(t, http.MethodPost, mock+path, form, mockKey, "Content-Type: application/x-www-form-urlencoded")
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		return rig.Decode[struct{ ID string }](t, answer).ID
	}
	customer, card := post("/v1/customers", ""), post("/v1/payment_methods", "type=card&card[token]="+fate)
	post("/v1/payment_methods/"+card+"/attach", "customer="+customer)
	return card + "," + customer
}

const mockKey = "Authorization: Bearer sk_test_billing"

type billedIntent struct {
	ID, Status string
	Amount     int64
	Metadata   map[string]string
}

func intentsByReference(t *testing.T, mock string) map[string][]billedIntent {
	intents := map[string][]billedIntent{}
	for after := ""; ; {
		page := rig.Decode[struct {
			Data    []billedIntent
			HasMore bool `json:"has_more"`
		}](t, rig.Call(t, http.MethodGet, mock+"/v1/payment_intents?limit=100"+after, "", mockKey))
		for _, intent := range page.Data {
			intents[intent.Metadata["reference"]] = append(intents[intent.Metadata["reference"]], intent)
			after = "&starting_after=" + intent.ID
		}
		if !page.HasMore {
			return intents
		}
	}
}

func readResults(t *testing.T, path string) (results []map[string]string) {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	records, err := csv.NewReader(file).ReadAll()
	require.NoError(t, err)
	for _, record := range records[1:] {
		result := map[string]string{}
		for i, column := range records[0] {
			result[column] = record[i]
		}
		results = append(results, result)
	}
	return results
}
