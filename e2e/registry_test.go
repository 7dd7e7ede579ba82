package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

// The registry belongs to another team, and other teams register schemas in it.

var orderSchema = schemas.Text[schemas.OrderCreated]()

// withFirstField is a schema of ours with one more field in front.
func withFirstField(schema, field string) string {
	return strings.Replace(schema, `"fields": [`, `"fields": [`+field+",", 1)
}

// register adds a version to a topic's subject.
func register(t *testing.T, p *rig.Pipeline, topic, schema string, references ...sr.SchemaReference) int {
	t.Helper()
	body, err := json.Marshal(sr.Schema{Schema: schema, References: references})
	require.NoError(t, err)
	answer := rig.Call(t, http.MethodPost, p.Registry+"/subjects/"+p.Kafka.Name(topic)+"-value/versions", string(body))
	require.Equal(t, http.StatusOK, answer.Status, answer.Body)
	return rig.Decode[struct{ ID int }](t, answer).ID
}

func TestOtherTeamsSchemasInARegistryThatWeMayOnlyRead(t *testing.T) {
	t.Parallel()
	p := rig.Parts(t)
	p.GuardRegistry(func(r *http.Request) bool {
		return strings.HasPrefix(r.URL.Path, "/config") || r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/versions")
	})
	register(t, p, rig.Orders, orderSchema)
	setup := p.Exec("setup")
	require.NotZero(t, setup.Wait())
	require.Regexp(t, `payments-value.*we may not register it`, setup.Output())
	register(t, p, rig.Payments, schemas.Text[schemas.PaymentCompleted]())
	register(t, p, rig.Commands, schemas.Text[schemas.PaymentCommand]())
	register(t, p, rig.Events, schemas.Text[schemas.PaymentEvent]())
	setup = p.Exec("setup")
	require.Zero(t, setup.Wait(), setup.Output())

	register(t, p, "address", `{"type":"record","name":"geo.Address","fields":[{"name":"city","type":"string"}]}`)
	referring := register(t, p, rig.Orders, withFirstField(orderSchema, `{"name":"test_address","type":["null","geo.Address"],"default":null}`),
		sr.SchemaReference{Name: "geo.Address", Subject: p.Kafka.Name("address") + "-value", Version: 1})
	lateNull := register(t, p, rig.Orders, withFirstField(orderSchema, `{"name":"test_note","type":["string","null"],"default":null}`))
	nullableSchema := strings.Replace(orderSchema, `"customer_id", "type": "string"`, `"customer_id", "type": ["null","string"]`, 1)
	nullable := register(t, p, rig.Orders, nullableSchema)
	micros := register(t, p, rig.Orders, strings.Replace(nullableSchema, "-millis", "-micros", 1))
	p.Payment, p.Retry = p.Exec("payment"), p.Exec("retry")
	gateway := p.Exec("gateway")

	orders := foreignOrders(4, check.Healthy)
	records := p.Records(0, orders...)
	records[0].Value = rig.Avro(referring, slices.Insert(orders[0].Fields(), 0, any(int64(1)), "Köln")...)
	records[1].Value = rig.Avro(lateNull, slices.Insert(orders[1].Fields(), 0, any(int64(1)))...)
	records[2].Value = rig.Avro(nullable, slices.Insert(orders[2].Fields(), 1, any(int64(1)))...)
	records[3].Value = rig.Avro(nullable, slices.Replace(orders[3].Fields(), 1, 2, any(int64(0)))...)
	p.Produce(records...)

	posted := rig.Foreign(check.Healthy)
	post := func(options, key, customer string) rig.Answer {
		return rig.Call(t, http.MethodPost, gateway.AwaitReady().URL()+"/topics/orders", fmt.Sprintf(
			`{%s"records":[{"key":%q,"value":{"order_id":%q,"customer_id":%s,"amount":%d,"currency":%q,"payment_method":%q,"created_at":%d}}]}`,
			options, key, posted.ID, customer, posted.Amount, posted.Currency, posted.PaymentMethod, posted.Fields()[5],
		), "Content-Type: application/vnd.kafka.json.v2+json")
	}
	customer := `"` + posted.CustomerID + `"`
	for reason, answer := range map[string]rig.Answer{
		"field created_at: timestamp-micros is not": post(fmt.Sprintf(`"value_schema_id":%d,`, micros), posted.ID, customer),
		"field customer_id: it is null":             post("", posted.ID, "null"),
	} {
		require.Equal(t, http.StatusUnprocessableEntity, answer.Status, answer.Body)
		require.Contains(t, answer.Body, reason)
	}
	require.Contains(t, post("", posted.ID, customer).Body, fmt.Sprintf(`"value_schema_id":%d`, nullable))

	p.RequirePaidOnce(orders[0], orders[1], orders[2], posted)
	requireDeadLetterOf(t, p, records[3])
	require.Contains(t, p.Seen(rig.DLQ)[0].Headers["payonce-error"], "field customer_id: it is null")
}

func TestOnlyTheRecordsOfAWithheldSchemaWait(t *testing.T) {
	t.Parallel()
	p := rig.Prepare(t, "PAYONCE_MAX_IN_FLIGHT=8") // so that a few records would take every slot
	const note = `{"name":"test_note","type":"string","default":""}`
	orderID := register(t, p, rig.Orders, withFirstField(orderSchema, note))
	resultID := register(t, p, rig.Payments, withFirstField(schemas.Text[schemas.PaymentCompleted](), note))
	var relented atomic.Bool
	p.GuardRegistry(func(r *http.Request) bool {
		return !relented.Load() && (r.URL.Path == fmt.Sprint("/schemas/ids/", orderID) || r.URL.Path == fmt.Sprint("/schemas/ids/", resultID))
	})
	p.Order, p.Retry = p.Exec("order"), p.Exec("retry")
	p.AwaitReady()

	// Nothing charges yet, so this order can end only by the result that is withheld.
	ended := p.Place(check.Broken)
	p.Produce(&kgo.Record{Topic: p.Kafka.Name(rig.Payments), Value: []byte("junk")}, &kgo.Record{
		Topic: p.Kafka.Name(rig.Payments), Key: []byte(ended.ID),
		Value: rig.Avro(resultID, "", ended.ID, int64(1), ended.Amount, ended.Currency, "", "declined", int64(1),
			testenv.DefaultsAfter(schemas.Text[schemas.PaymentCompleted](), "completed_at")),
	})
	p.Order.AwaitMetric(2, "payonce_order_results_skipped_total", `reason="undecodable"`)

	p.Payment = p.Exec("payment")
	withheld, behind := foreignOrders(40, check.Healthy), rig.Foreign(check.Healthy)
	withheld[1] = behind // a record with a healthy order's key must not hold that order
	records := p.Records(0, append(withheld, behind)...)
	for i, o := range withheld {
		records[i].Value = rig.Avro(orderID, slices.Insert(o.Fields(), 0, any(""))...)
	}
	p.Produce(records...)
	testenv.Eventually(t, "a letter for each record", func() bool { return len(p.Letters("cause=schema_withheld")) == len(withheld) })
	p.AwaitResults(behind)
	require.Len(t, p.Charges()[behind.ID], 1)
	p.Discard(requireDeadLetterOf(t, p, records[1]))
	require.Equal(t, "pending", p.Status(ended))

	relented.Store(true)
	testenv.Eventually(t, "the kept result", func() bool { return p.Status(ended) == "failed" })
	// A refusal is remembered for a second, so the first replay may come back as a letter.
	testenv.Eventually(t, "a replay that is charged", func() bool {
		for _, letter := range p.Letters("state=open") {
			if letter.OrderID == withheld[0].ID {
				p.Replay(letter)
			}
		}
		return len(p.Charges()[withheld[0].ID]) > 0
	})
	p.AwaitResults(withheld[0])
	require.Len(t, p.Charges()[withheld[0].ID], 1)
}
