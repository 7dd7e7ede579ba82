package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/faults/proxy"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

// A program with no Kafka client writes orders and reads results over HTTP.

const (
	gatewayJSON  = "Content-Type: application/vnd.kafka.json.v2+json"
	gatewayPlain = "Content-Type: application/vnd.kafka.v2+json"
)

type gatewayRefusal struct {
	Code    int `json:"error_code"`
	Message string
	Outcome string
	Record  *int
}

// gatewayOrders is a produce request with an order for each id and amount.
func gatewayOrders(idsAndAmounts ...any) string {
	var records []string
	for i := 0; i < len(idsAndAmounts); i += 2 {
		records = append(records, fmt.Sprintf(`{"value":{"order_id":%q,"customer_id":"c1","amount":%v,"currency":"USD",`+
			`"payment_method":"pm_card_visa","created_at":1767225600000}}`, idsAndAmounts[i], idsAndAmounts[i+1]))
	}
	return `{"records":[` + strings.Join(records, ",") + `]}`
}

func withCurl[T any](t *testing.T, args ...string) (answer T) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "curl", append([]string{"-q", "-sS", "--noproxy", "*"}, args...)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	if len(out) > 0 {
		require.NoError(t, json.Unmarshal(out, &answer), "%s", out)
	}
	return answer
}

func TestWithCurlAloneAnOrderGoesInAndItsResultComesOut(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("curl"); err != nil && os.Getenv("PAYONCE_TEST_REQUIRE_REAL") == "" {
		t.Skip("curl is not installed")
	}
	demo := rig.Exec(t, nil, "demo", "--listen=127.0.0.1:0", "--rate=0", "--partitions=2").AwaitReady()
	gateway := demo.URL() + "/gateway"

	refusal := withCurl[gatewayRefusal](t, gateway+"/topics/orders", "-H", gatewayJSON, "-d", gatewayOrders("o1", 500, "o2", 19.99))
	require.Equal(t, 42203, refusal.Code)
	require.Equal(t, new(1), refusal.Record)
	require.Regexp(t, `^records\[1\]: .*field amount`, refusal.Message)
	for _, partition := range []string{"0", "1"} {
		require.Equal(t, map[string]int{"beginning_offset": 0, "end_offset": 0},
			withCurl[map[string]int](t, gateway+"/topics/orders/partitions/"+partition+"/offsets"))
	}

	written := withCurl[struct{ Offsets []any }](t, gateway+"/topics/orders", "-H", gatewayJSON, "-d", gatewayOrders("o3", 1999))
	require.Len(t, written.Offsets, 1)

	instance := withCurl[map[string]string](t, gateway+"/consumers/shop", "-H", gatewayPlain,
		"-d", `{"name":"one","format":"avro","auto.offset.reset":"earliest"}`)["base_uri"]
	require.Equal(t, gateway+"/consumers/shop/instances/one", instance)
	require.Nil(t, withCurl[any](t, instance+"/subscription", "-H", gatewayPlain, "-d", `{"topics":["payments"]}`))
	type result struct {
		Key   string
		Value map[string]any
	}
	var results []result
	testenv.Eventually(t, "the result", func() bool {
		results = withCurl[[]result](t, instance+"/records?timeout=5000", "-H", "Accept: application/vnd.kafka.avro.v2+json")
		return len(results) > 0
	})
	require.Len(t, results, 1)
	require.Equal(t, "o3", results[0].Key)
	require.Subset(t, results[0].Value, map[string]any{"order_id": "o3", "status": "PAID", "amount": 1999.0, "currency": "USD"})
	require.Equal(t, []map[string]any{{"order_id": "o3", "amount": 1999.0, "currency": "usd"}},
		withCurl[[]map[string]any](t, demo.URL()+"/provider/mock/charges"))
	demo.Stop() // with the instance still there
}

func TestTheGatewayNeedsItsKey(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	exposed := p.Exec("gateway", "--listen=0.0.0.0:0")
	require.NotZero(t, exposed.Wait())
	require.Contains(t, exposed.Output(), "--api-key")

	topics := p.Exec("gateway", "--api-key=key-of-the-shop").AwaitReady().URL() + "/topics"
	require.Equal(t, http.StatusUnauthorized, rig.Call(t, http.MethodGet, topics, "").Status)
	require.JSONEq(t, `["orders","payments"]`, rig.Call(t, http.MethodGet, topics, "", "Authorization: Bearer key-of-the-shop").Body)
}

func TestTheGatewayAdmitsThatItMissedTheAnswerToACommitAndResendingChargesOnce(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t)
	p.Payment = p.Exec("payment")
	link := p.KafkaLink()
	orders := p.Exec("gateway", link.Flag).AwaitReady().URL() + "/topics/orders"
	order := rig.Foreign(check.Healthy)
	order.CustomerID = "c1"
	send := func() rig.Answer {
		return rig.Call(t, http.MethodPost, orders, gatewayOrders(order.ID, order.Amount), gatewayJSON)
	}

	held := link.HoldCommit(proxy.Answered, order)
	up := make(chan func(), 1)
	go func() {
		defer close(up)
		held()
		up <- link.Down()
	}()
	var refusal gatewayRefusal
	testenv.Eventually(t, "a request to reach its commit", func() bool {
		refusal = rig.Decode[gatewayRefusal](t, send())
		return refusal.Outcome != "not_written"
	})
	require.Equal(t, "unknown", refusal.Outcome, refusal.Message)
	require.Equal(t, 50002, refusal.Code)

	(<-up)()
	testenv.Eventually(t, "the gateway to write again", func() bool { return send().Status == http.StatusOK })
	testenv.Eventually(t, "both copies", func() bool { return len(p.RecordsOf(order, rig.Orders)) >= 2 })
	p.AwaitConsumed(rig.Orders)
	p.RequirePaidOnce(order)
}
