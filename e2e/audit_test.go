package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/database"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/provider"
	"example.com/payonce/services/audit"
)

const auditGrace = 400 * time.Millisecond

func startAudited(t *testing.T) *rig.Pipeline {
	p := rig.Start(t, rig.QuickTakeover("PAYONCE_AUDIT_GRACE="+auditGrace.String(), "PAYONCE_AUDIT_INTERVAL=100ms")...)
	p.Env = append(p.Env, "PAYONCE_ORDERS_URL="+p.Order.URL(), "PAYONCE_RETRY_URL="+p.Retry.URL())
	return p
}

// awaitAudit waits until all that has happened is judged, with exactly these findings.
func awaitAudit(t *testing.T, service *rig.Process, findings ...string) (report audit.Report) {
	t.Helper()
	due := time.Now().Add(2 * auditGrace)
	defer func() {
		if t.Failed() {
			t.Logf("the audit's last report: %+v", report)
		}
	}()
	testenv.Eventually(t, "the audit's verdict", func() bool {
		report = rig.Get[audit.Report](t, service.URL()+"/v1/audit")
		var found []string
		for _, f := range report.Findings() {
			found = append(found, f.Kind+" "+f.OrderID)
		}
		return report.JudgedThrough.After(due) && report.Suspected == 0 && slices.Equal(found, findings)
	})
	return report
}

func TestAuditNamesALossADuplicateAChangedAmountAndAStrayCharge(t *testing.T) {
	t.Parallel()
	p := startAudited(t)
	repeated, changed := p.Place(check.Healthy), p.Place(check.Healthy)
	p.RequirePaidOnce(repeated, changed)

	record := p.AwaitRecord(repeated, rig.Orders)
	testenv.Produce(t, p.Kafka, &kgo.Record{Topic: p.Kafka.Name(rig.Orders), Key: record.Key, Value: record.Value})

	db, err := database.Open(t.Context(), database.Config{URL: p.Database, Connections: 1})
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.Exec(`UPDATE orders SET amount = amount + 1 WHERE id = ?`, changed.ID).Error)

	stray := rig.Call(t, http.MethodPost, p.Provider.URL+"/v1/payment_intents",
		"amount=500&currency=usd&payment_method=pm_card_visa&confirm=true&metadata[order_id]=stray&metadata[deployment]="+provider.DefaultDeployment(p.Kafka.Prefix),
		"Authorization: Bearer sk_test_e2e", "Content-Type: application/x-www-form-urlencoded")
	require.Equal(t, http.StatusOK, stray.Status, stray.Body)

	// An order whose consumer is down waits. It is lost when an operator skips it.
	p.Payment.Stop()
	skipped := p.Place(check.Healthy)
	p.AwaitRecord(skipped, rig.Orders)
	service := p.Exec("audit", "--serve")
	findings := []string{"duplicated " + repeated.ID, "mismatched " + changed.ID, "charged_without_order stray"}
	require.EqualValues(t, 1, awaitAudit(t, service, findings...).Waiting[rig.Orders])

	admin := kadm.NewClient(testenv.Client(t, p.Kafka))
	ends, err := admin.ListEndOffsets(t.Context(), p.Kafka.Name(rig.Orders))
	require.NoError(t, err)
	testenv.Eventually(t, "the group to be empty, so that its offsets can be reset", func() bool {
		return admin.CommitAllOffsets(t.Context(), p.Kafka.Name("payment"), ends.Offsets()) == nil
	})
	awaitAudit(t, service, append([]string{"lost " + skipped.ID}, findings...)...)

	for _, command := range []*rig.Process{p.Exec("audit", "--database="), rig.Exec(t, nil, "audit", "--url", service.URL())} {
		require.Equal(t, 1, command.Wait(), command.Output())
		require.Contains(t, command.Output(), "Findings: 1 lost, 1 duplicated, 1 mismatched, 1 charged without order.")
		require.Regexp(t, "lost +"+skipped.ID, command.Output())
	}

	p.Provider.SetFaults(`{"outage":true}`)
	blind := p.Exec("audit", "--database=")
	require.Equal(t, 2, blind.Wait(), blind.Output())
	require.Contains(t, blind.Output(), "could not read provider")
}

// emptyTopic deletes every record, as retention does.
func emptyTopic(t *testing.T, p *rig.Pipeline, topic string) {
	admin := kadm.NewClient(testenv.Client(t, p.Kafka))
	ends, err := admin.ListEndOffsets(t.Context(), p.Kafka.Name(topic))
	require.NoError(t, err)
	deleted, err := admin.DeleteRecords(t.Context(), ends.Offsets())
	require.NoError(t, err)
	require.NoError(t, deleted.Error())
}

// placeExpired runs only the order service, and deletes its orders from their topic unread.
func placeExpired(t *testing.T, n int) (*rig.Pipeline, []*rig.Order) {
	p := rig.Prepare(t)
	p.Order = p.Exec("order")
	p.Env = append(p.Env, "PAYONCE_ORDERS_URL="+p.Order.URL())
	orders := p.PlaceMany(n, check.Healthy)
	testenv.Eventually(t, "the orders on their topic", func() bool { return len(p.Read(rig.Orders)) == n })
	emptyTopic(t, p, rig.Orders)
	return p, orders
}

// expireADeadLetter leaves the audit unable to tell a lost order from one that waits for an operator.
func expireADeadLetter(t *testing.T, p *rig.Pipeline) {
	testenv.Produce(t, p.Kafka, &kgo.Record{Topic: p.Kafka.Name(rig.DLQ), Value: []byte("a letter")})
	emptyTopic(t, p, rig.DLQ)
}

func TestAuditNamesEveryOrderThatRetentionTookUnread(t *testing.T) {
	t.Parallel()
	p, orders := placeExpired(t, 40)
	requireNamed := func(kind string) {
		command := p.Exec("audit", "--database=")
		require.Equal(t, 1, command.Wait(), command.Output())
		require.NotContains(t, command.Output(), "No findings")
		for _, o := range orders {
			require.Regexp(t, kind+" +"+o.ID, command.Output())
		}
	}
	requireNamed("lost")
	expireADeadLetter(t, p)
	requireNamed("unjudged")
}

func TestAuditNamesChargesByHandAndADeletedLetterAndGetsBackToGreen(t *testing.T) {
	t.Parallel()
	p := startAudited(t)
	order, hidden, invalid := p.Place(check.Broken), p.Place(check.Broken), rig.Foreign(check.Healthy)
	invalid.Amount = -1
	p.Write(0, invalid)
	letter := p.AwaitLetter(order)
	service := p.Exec("audit", "--serve")
	awaitAudit(t, service)

	chargeByHand := func() string {
		byHand := rig.Call(t, http.MethodPost, p.Provider.URL+"/v1/payment_intents",
			fmt.Sprintf("amount=%d&currency=%s&payment_method=pm_card_visa&confirm=true&metadata[order_id]=%s",
				order.Amount, strings.ToLower(order.Currency), order.ID),
			"Authorization: Bearer sk_test_e2e", "Content-Type: application/x-www-form-urlencoded")
		require.Equal(t, http.StatusOK, byHand.Status, byHand.Body)
		return rig.Decode[struct{ ID string }](t, byHand).ID
	}
	intent := chargeByHand()
	require.Contains(t, awaitAudit(t, service, "charged_elsewhere "+order.ID).ChargedElsewhere[0].Detail, intent)

	resolved := rig.Call(t, http.MethodPost, p.Retry.URL()+"/v1/dead-letters/"+letter.ID+"/resolve",
		`{"outcome":"paid","provider_ref":"`+intent+`","by":"ann","reason":"charged by hand"}`, "Content-Type: application/json")
	require.Equal(t, http.StatusOK, resolved.Status, resolved.Body)

	// The real store's answers: a discarded invalid order stops waiting, and an order whose letter was deleted is lost.
	p.Discard(p.AwaitLetter(invalid))
	p.SQL(`DELETE FROM dead_letters WHERE id = ` + p.AwaitLetter(hidden).ID)
	second := chargeByHand()
	report := awaitAudit(t, service, "lost "+hidden.ID, "duplicated "+order.ID)
	require.Zero(t, report.Waiting[rig.DLQ])

	// The second charge is refunded, and its finding resolved at once.
	twice := "/v1/audit/findings/" + report.Duplicated[0].ID
	for _, call := range [][2]string{
		{p.Payment.URL() + "/v1/charges/" + second + "/refund", `{"order_id":"` + order.ID + `","by":"ann","reason":"charged twice"}`},
		{service.URL() + twice + "/resolve", `{"by":"ann","reason":"refunded"}`},
	} {
		answer := rig.Call(t, http.MethodPost, call[0], call[1])
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	}

	run := func(status int, args ...string) string {
		command := rig.Exec(t, nil, append([]string{"audit", "--url", service.URL()}, args...)...)
		require.Equal(t, status, command.Wait(), command.Output())
		return command.Output()
	}
	id := "lost.dead-letters." + hidden.ID
	require.Contains(t, run(1, "--csv"), fmt.Sprintf("%s,open,lost,dead-letters,%s,%d.%02d,USD", id, hidden.ID, hidden.Amount/100, hidden.Amount%100))
	run(0, "--resolve", id, "--by", "ann", "--reason", "billed by post")
	require.Contains(t, run(3, "--resolve", id, "--by", "bob", "--reason", "me too"), "ann resolved this finding already")
	require.Regexp(t, id+".*Resolved by ann.*billed by post\n+No findings. Resolved and on record: 2.", run(0, "--state", "all", "--limit", "5", "--kind", "lost"))
	refunded := rig.Get[audit.Finding](t, service.URL()+twice)
	require.Zero(t, refunded.Amount)
	require.Equal(t, []audit.Charge{
		{ProviderRef: intent, Amount: order.Amount, Currency: "USD", Foreign: true},
		{ProviderRef: second, Amount: order.Amount, Currency: "USD", Foreign: true, Extra: true, Refunded: order.Amount},
	}, withoutTimes(refunded.Charges))
}

func withoutTimes(charges []audit.Charge) []audit.Charge {
	for i := range charges {
		charges[i].CreatedAt = time.Time{}
	}
	slices.SortFunc(charges, func(a, b audit.Charge) int { return int(a.Refunded - b.Refunded) })
	return charges
}

func TestAuditFollowsSchedulesHoldsCapturesAndRefunds(t *testing.T) {
	t.Parallel()
	p := startAudited(t)
	service, orders := p.Exec("audit", "--serve"), p.Order.URL()+"/v1/orders"
	type order struct {
		ID, Status, Phase string
		ProviderRef       string `json:"provider_ref"`
		AmountRefunded    int64  `json:"amount_refunded"`
	}
	keys := 0
	post := func(path, body string) string {
		keys++
		answer := rig.Call(t, http.MethodPost, orders+path, body, "Content-Type: application/json", fmt.Sprint("Idempotency-Key: key-", keys))
		require.Equal(t, http.StatusAccepted, answer.Status, answer.Body)
		return rig.Decode[order](t, answer).ID
	}
	place := func(fields string) string {
		return post("", `{"customer_id":"ann","amount":1000,"currency":"USD","payment_method":"pm_card_visa",`+fields+`}`)
	}
	await := func(id, state string, refunded int64) (o order) {
		testenv.Eventually(t, fmt.Sprint(id, " to be ", state, " with ", refunded, " refunded"), func() bool {
			o = rig.Get[order](t, orders+"/"+id)
			return (o.Status == state || o.Phase == state) && o.AmountRefunded == refunded
		})
		return o
	}

	tomorrow := `"not_before":"` + time.Now().Add(24*time.Hour).UTC().Format(time.RFC3339) + `"`
	place(tomorrow)
	canceled := place(tomorrow)
	held, voided, partial := place(`"capture_method":"manual"`), place(`"capture_method":"manual"`), place(`"capture_method":"manual","reference":"INV-1"`)
	for _, id := range []string{held, voided, partial} {
		await(id, "authorized", 0)
	}
	post("/"+canceled+"/cancel", "")
	post("/"+voided+"/cancel", "")
	post("/"+partial+"/capture", `{"amount":600}`)
	await(canceled, "failed", 0)
	await(voided, "failed", 0)
	await(partial, "paid", 0)
	post("/"+partial+"/refunds", `{"amount":600}`)
	await(partial, "paid", 600)
	again := await(place(`"reference":"INV-1"`), "paid", 0)

	testenv.Eventually(t, "the refund in the audit's totals", func() bool { return awaitAudit(t, service).Refunded["USD"] == 600 })
	report := awaitAudit(t, service)
	require.Subset(t, report.Waiting, map[string]int64{"scheduled": 1, "authorized": 1, "accepted": 0, rig.Orders: 0})
	require.Equal(t, map[string]int64{"USD": 1600}, report.Stages[len(report.Stages)-1].Sums)

	// A refund that is made by hand while no payment service runs is a finding.
	p.Payment.Stop()
	p.Retry.Stop()
	byHand := rig.Call(t, http.MethodPost, p.Provider.URL+"/v1/refunds", "amount=50&payment_intent="+again.ProviderRef,
		"Authorization: Bearer sk_test_e2e", "Content-Type: application/x-www-form-urlencoded")
	require.Equal(t, http.StatusOK, byHand.Status, byHand.Body)
	require.Equal(t, map[string]int64{"USD": 650}, awaitAudit(t, service, "refund_mismatched "+again.ID).Refunded)

	once := p.Exec("audit", "--database=", "--retry-url=")
	require.Equal(t, 1, once.Wait(), once.Output())
	require.Contains(t, once.Output(), "Findings: 1 refund mismatched.")
	require.Regexp(t, `refunded .* 6\.50 USD`, once.Output())
}

func TestAuditCountsEveryOrderOnceAcrossKills(t *testing.T) {
	t.Parallel()
	p := startAudited(t)
	service := p.Exec("audit", "--serve")
	var orders []*rig.Order
	for range 3 {
		orders = append(orders, p.PlaceMany(20, check.Healthy, check.Declined, check.FlakyTwice, check.Broken)...)
		testenv.Eventually(t, "the audit to see the new orders", func() bool {
			return service.Metric("payonce_audit_seen_total", `stage="accepted"`) == float64(len(orders))
		})
		service.Kill()
		service = service.Again()
	}
	require.Empty(t, p.Judge(orders...).Violations)
	p.Retry.Stop()
	p.AwaitRecord(p.Place(check.Broken), rig.Retry0)

	report := awaitAudit(t, service)
	counts := map[string]int64{}
	for _, stage := range report.Stages {
		counts[stage.Name] = stage.Count
	}
	// An attempt that a rebalance repeats uses up one of a flaky card's declines, and saves a hop.
	retry0, retry1 := int64(len(p.Read(rig.Retry0))), int64(len(p.Read(rig.Retry1)))
	require.GreaterOrEqual(t, retry1, int64(15))
	require.Equal(t, map[string]int64{
		"accepted": 61, rig.Orders: 61, rig.Retry0: retry0, rig.Retry1: retry1, rig.DLQ: 15, rig.Payments: 45, "charged": 30,
	}, counts)
	require.Equal(t, map[string]int64{"accepted": 0, rig.Orders: 0, rig.Retry0: 1, rig.Retry1: 0, rig.DLQ: 15}, report.Waiting)

	clean := p.Exec("audit", "--database=", "--retry-url=", "--json")
	require.Zero(t, clean.Wait(), clean.Output())
	require.Contains(t, clean.Output(), `"lost":[],"duplicated":[],"mismatched":[]`)
}
