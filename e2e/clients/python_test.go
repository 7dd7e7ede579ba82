package clients

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

func TestConfluentKafkaWritesAnOrderAndReadsItsResult(t *testing.T) {
	t.Parallel()
	need(t, "python3")
	p := rig.Prepare(t)
	p.Payment = p.Exec("payment").AwaitReady()
	ours, err := os.ReadFile("../../schemas/order_created.avsc")
	require.NoError(t, err)

	// place sends an order under our schema with one more field in front, if one is given.
	place := func(o *rig.Order, field string) (string, error) {
		schema := filepath.Join(t.TempDir(), "order.avsc")
		require.NoError(t, os.WriteFile(schema, []byte(strings.Replace(string(ours), `"fields": [`, `"fields": [`+field, 1)), 0o600))
		fields := map[string]any{
			"order_id": o.ID, "customer_id": o.CustomerID, "amount": o.Amount, "currency": o.Currency, "payment_method": o.PaymentMethod,
		}
		if field != "" {
			fields["test_channel"] = "web"
		}
		order, err := json.Marshal(fields)
		require.NoError(t, err)
		return python(t, "place_order.py", "--brokers", strings.Join(p.Kafka.Brokers, ","), "--registry", p.Registry,
			"--topic-prefix", p.Kafka.Prefix, "--schema", schema, string(order))
	}

	var schemaIDs []string
	for _, field := range []string{"", `{"name": "test_channel", "type": ["null", "string"], "default": null},`} {
		order := rig.Foreign(check.Healthy)
		out, err := place(order, field)
		require.NoError(t, err)
		var result struct {
			OrderID          string `json:"order_id"`
			Status, Currency string
			Amount           int64
			CompletedAt      time.Time `json:"completed_at"`
		}
		require.NoError(t, json.Unmarshal([]byte(out), &result), out)
		require.Equal(t, []any{order.ID, "PAID", order.Amount, order.Currency}, []any{result.OrderID, result.Status, result.Amount, result.Currency})
		require.WithinDuration(t, time.Now(), result.CompletedAt, time.Hour)
		p.RequirePaidOnce(order)
		schemaIDs = append(schemaIDs, string(p.AwaitRecord(order, rig.Orders).Value[1:5]))
	}
	require.Equal(t, string(rig.Avro(p.SchemaID())[1:]), schemaIDs[0], "the serializer found the schema that setup registered")
	require.NotEqual(t, schemaIDs[0], schemaIDs[1])

	_, err = place(rig.Foreign(check.Healthy), `{"name": "test_channel", "type": "string"},`)
	require.ErrorContains(t, err, "incompatible", "a new field needs a default")
}

func TestStripesLibraryDrivesTheMockProvider(t *testing.T) {
	t.Parallel()
	need(t, "python3")
	provider := rig.Exec(t, nil, "provider", "--listen=127.0.0.1:0").AwaitReady().URL()

	out, err := python(t, "drive_provider.py", provider)
	require.NoError(t, err)
	require.JSONEq(t, `{
		"create": "requires_confirmation",
		"same key, same intent": true,
		"same key, other amount": "IdempotencyError",
		"confirm": "succeeded",
		"confirm again": "InvalidRequestError payment_intent_unexpected_state",
		"retrieve": 1999,
		"retrieve unknown": "InvalidRequestError resource_missing",
		"decline": "CardError card_declined insufficient_funds",
		"cancel": "canceled",
		"list": ["declined", "paid"]
	}`, out)
	require.JSONEq(t, `[{"order_id":"paid","amount":1999,"currency":"usd"}]`, rig.Call(t, http.MethodGet, provider+"/mock/charges", "").Body)
}
