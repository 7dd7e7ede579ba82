package e2e

import (
	"context"
	"flag"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

var consoleOrders = flag.Int("console-orders", 1_000_000, "orders that BenchmarkConsole stores, at least 20,000; a tenth are dead letters")

const slowestAnswer = 300 * time.Millisecond

// BenchmarkConsole times what the console's pages ask for, through its server and the real services, on large tables.
// It does so before the planner has statistics, as after a restore, and again with them.
//
//	PAYONCE_TEST_DATABASE=postgres://... go test ./e2e -run '^$' -bench Console -benchtime 9x -timeout 20m
func BenchmarkConsole(b *testing.B) {
	testenv.NeedPostgres(b)
	require.GreaterOrEqual(b, *consoleOrders, 20_000, "-console-orders is too low for every kind of order to be among them")
	p := rig.Start(b)
	db, err := pgx.Connect(b.Context(), p.Database)
	require.NoError(b, err)
	defer db.Close(context.Background())
	startAudit := func() *rig.Process {
		return p.Exec("audit", "--serve", "--audit-grace=4s", "--orders-url", p.Order.URL(), "--retry-url", p.Retry.URL()).AwaitReady()
	}

	paid, dead := p.Place(check.Healthy), p.Place(check.Broken)
	p.AwaitResults(paid)
	p.AwaitLetter(dead)
	audit := startAudit()
	// Once the audit is past these two, it never reads the older orders that are seeded. It would report them as lost.
	testenv.Eventually(b, "the audit's second reading", func() bool {
		return strings.Contains(queryText(b, db, `SELECT state FROM audit_checkpoint`), `"swept_id":"`+dead.ID)
	})
	audit.Stop()
	p.Restart(func() { seed(b, db, *consoleOrders, paid.ID, dead.ID) })
	api := p.Exec("console", "--orders-url", p.Order.URL(), "--retry-url", p.Retry.URL(), "--payment-url", p.Payment.URL(),
		"--audit-url", startAudit().URL()).URL() + "/console/api/"

	requests := slices.Concat(orderLists(b, db), otherRequests(b, db, paid.ID))
	timeAll := func(b *testing.B) {
		for _, r := range requests {
			b.Run(r.name, func(b *testing.B) { r.time(b, api) })
		}
	}
	b.Run("no statistics", timeAll)
	analyze(b, db)
	b.Run("statistics", timeAll)
}

// A consoleRequest is a GET, or a POST if it has a body. Its answer must hold the text in want, so that a
// request which finds nothing by mistake cannot pass for a quick one.
type consoleRequest struct{ name, path, body, want string }

const (
	someItems = `"items":[{`
	noItems   = `"items":[]`
)

func (r consoleRequest) time(b *testing.B, api string) {
	method := http.MethodGet
	if r.body != "" {
		method = http.MethodPost
	}
	var took []time.Duration
	for b.Loop() {
		began := time.Now()
		answer := rig.Call(b, method, api+r.path, r.body)
		took = append(took, time.Since(began))
		if answer.Status != http.StatusOK || !strings.Contains(answer.Body, r.want) {
			b.Fatalf("%s answered %d, and should hold %s: %.300s", r.path, answer.Status, r.want, answer.Body)
		}
	}
	slices.Sort(took)
	median := took[len(took)/2]
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median.Seconds()*1000, "median-ms")
	if median >= slowestAnswer {
		b.Errorf("%s took %s, which is not under %s", r.path, median, slowestAnswer)
	}
}

func hoursAgo(hours time.Duration) string {
	return time.Now().Add(-hours * time.Hour).UTC().Format(time.RFC3339)
}

// orderLists has each search and each filter alone, and the searches that are hardest on the database with each filter.
func orderLists(b *testing.B, db *pgx.Conn) (requests []consoleRequest) {
	type choice struct{ name, query, want string }
	add := func(c choice) {
		requests = append(requests, consoleRequest{name: "orders/" + c.name, path: "orders/v1/orders?order=desc&limit=25&" + c.query, want: c.want})
	}
	search := func(name, typed, want string) choice {
		return choice{"search " + name, "q=" + url.QueryEscape(typed), want}
	}
	one := func(column, table string) string {
		return queryText(b, db, `SELECT `+column+` FROM `+table+` WHERE `+column+` <> '' OFFSET 99 LIMIT 1`)
	}
	id := one("id", "orders")
	for _, c := range []choice{
		search("id", id, someItems),
		search("pasted id", "“{"+strings.ToUpper(strings.ReplaceAll(id, "-", ""))+"}”,", someItems),
		search("absent id", "01900000-0000-7000-8000-000000000000", noItems),
		search("reference", "inv-7001", someItems),
		search("customer with one order", "ONCE", someItems),
		search("provider customer", one("provider_customer", "orders"), someItems),
		search("provider ref", one("provider_ref", "orders"), someItems),
		search("refund", one("id", "order_refunds"), someItems),
		search("provider refund", one("provider_ref", "order_refunds"), someItems),
		search("absent in many spellings", `"('émile ÅS-Öl')".`, noItems),
		{"reference", "reference=INV-7001", someItems},
		{"absent reference", "reference=INV-0", noItems},
	} {
		add(c)
	}

	filters := []choice{
		{"pending", "status=pending", someItems},
		{"paid", "status=paid", someItems},
		{"failed", "status=failed", someItems},
		{"dead letters", "phase=dead_letter", someItems},
		{"rare phase", "phase=authorized", someItems},
		{"absent phase", "phase=requires_action", noItems},
		{"rare failure", "failure_code=expired_card", someItems},
		{"absent failure", "failure_code=none", noItems},
		{"last day", "created_from=" + hoursAgo(24), someItems},
		{"failed on one day", "status=failed&created_from=" + hoursAgo(96) + "&created_to=" + hoursAgo(72), someItems},
		{"ended in the last day", "completed_from=" + hoursAgo(24), someItems},
		{"deep page", "after=" + id, someItems},
		{"deep page of pending", "status=pending&after=" + id, someItems},
	}
	add(choice{"newest", "", someItems})
	for _, f := range filters {
		add(f)
	}
	for _, who := range []choice{
		search("large customer", "big-corp", someItems),
		search("former customer", "former", someItems),
		search("absent", "nobody", noItems),
		{"large customer", "customer_id=Big-Corp", someItems},
		{"former customer", "customer_id=former", someItems},
		{"absent customer", "customer_id=nobody", noItems},
	} {
		add(who)
		for _, f := range filters {
			add(choice{who.name + " and " + f.name, who.query + "&" + f.query, `"items":[`})
		}
	}
	return requests
}

// otherRequests has the rest of what the pages ask for. paidID is the one order that the provider knows to be paid.
func otherRequests(b *testing.B, db *pgx.Conn, paidID string) []consoleRequest {
	refunded := queryText(b, db, `SELECT max(order_id) FROM order_refunds`)
	letter := queryText(b, db, `SELECT (max(id) - 100)::text FROM dead_letters`)
	deadID := queryText(b, db, `SELECT order_id FROM dead_letters WHERE id = `+letter)
	finding := queryText(b, db, `SELECT kind || '.' || stage || '.' || order_id FROM audit_findings WHERE kind = 'duplicated' LIMIT 1`)
	const letters, findings = "retry/v1/dead-letters", "audit/v1/audit/findings"
	get := func(name, path, want string) consoleRequest {
		return consoleRequest{name: name, path: path, want: want}
	}
	dryRun := func(name, action, filter string) consoleRequest {
		return consoleRequest{name, letters + "/" + action, `{"dry_run":true,` + filter + `}`, `"totals":[{`}
	}
	return []consoleRequest{
		get("overview/setup", "setup", `"decimals"`),
		get("overview/metrics", "orders/metrics", "payonce_order_completion_seconds"),
		get("overview/orders ready", "orders/readyz", ""),
		get("overview/payment ready", "payment/readyz", ""),
		get("overview/charging", "payment/v1/charging", `"paused"`),
		get("overview/audit", "audit/v1/audit", `"stages"`),

		get("order/order", "orders/v1/orders/"+refunded, refunded),
		get("order/refunds", "orders/v1/orders/"+refunded+"/refunds", someItems),
		get("order/payment", "payment/v1/payments/"+refunded, refunded),
		get("order/charge", "payment/v1/charges/"+queryText(b, db, `SELECT intent_id FROM payments WHERE order_id = '`+paidID+`'`), paidID),
		get("order/audit", "audit/v1/audit/orders/"+refunded, refunded),
		get("order/letters", letters+"?state=all&order_id="+deadID, someItems),
		get("order/no letters", letters+"?state=all&order_id="+paidID, noItems),

		get("letters/summary", letters+"/summary", `"groups":[{`),
		get("letters/summary of a cause", letters+"/summary?cause=processing_error", `"groups":[{`),
		get("letters/open", letters+"?limit=25", someItems),
		get("letters/all", letters+"?limit=25&state=all", someItems),
		get("letters/deep page", letters+"?limit=25&after="+letter, someItems),
		get("letters/absent state", letters+"?limit=25&state=discarded", noItems),
		get("letters/rare cause", letters+"?limit=25&cause=timeout", someItems),
		get("letters/absent cause", letters+"?limit=25&state=all&cause=none", noItems),
		get("letters/in doubt", letters+"?limit=25&in_doubt=true", someItems),
		get("letters/last day", letters+"?limit=25&since="+hoursAgo(24), someItems),
		get("letters/absent time", letters+"?limit=25&until="+hoursAgo(1000), noItems),
		get("letters/letter", letters+"/"+letter, deadID),
		dryRun("letters/dry run of a replay", "replay", `"all":true,"allow_old":true`),
		dryRun("letters/dry run of a discard", "discard", `"cause":"processing_error"`),
		get("letters/jobs", letters+"/jobs", someItems),
		get("letters/job", letters+"/jobs/1", `"done"`),
		get("letters/of a job", letters+"?limit=25&state=all&job=1", someItems),
		get("letters/back from a job", letters+"?limit=25&from_job=1", someItems),

		get("findings/worst", findings+"?limit=25", someItems),
		get("findings/of a kind", findings+"?limit=25&kind=duplicated", someItems),
		get("findings/absent kind", findings+"?limit=25&state=all&kind=refund_stuck", noItems),
		get("findings/resolved", findings+"?limit=25&state=resolved", noItems),
		get("findings/deep page", findings+"?limit=25&after=1000."+finding, someItems),
		get("findings/of an order", findings+"?state=all&order_id="+paidID, noItems),
		get("findings/export of a kind", findings+".csv?kind=duplicated", finding),
		get("findings/finding", findings+"/"+finding, finding),

		get("activity/orders", "orders/v1/activity/orders", someItems),
		get("activity/deep page", "orders/v1/activity/orders?after=100", someItems),
		get("activity/payments", "payment/v1/activity/payments", `"items"`),
		get("activity/dead letters", "retry/v1/activity/dead-letters", `"items"`),
		get("activity/audit", "audit/v1/activity/audit", `"items"`),
	}
}
