package rig

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"net/http"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/testenv"
	"example.com/payonce/schemas"
)

// Foreign is a new order of another producer, which writes to Kafka and not to the order API.
func Foreign(paymentMethod string) *Order {
	o := NewOrder(paymentMethod)
	o.ID, o.foreign = "foreign-"+rand.Text(), true
	return o
}

// Avro encodes strings and integers by hand, in the Confluent wire format. Bytes are taken to be Avro already.
func Avro(schemaID int, fields ...any) []byte {
	value := binary.BigEndian.AppendUint32([]byte{0}, uint32(schemaID))
	for _, field := range fields {
		switch field := field.(type) {
		case string:
			value = append(binary.AppendVarint(value, int64(len(field))), field...)
		case []byte:
			value = append(value, field...)
		default:
			value = binary.AppendVarint(value, field.(int64))
		}
	}
	return value
}

// Fields is the order as today's OrderCreated lays it out.
func (o *Order) Fields() []any { return append(o.FieldsV1(), laterOrderFields) }

var laterOrderFields = testenv.DefaultsAfter(schemas.Text[schemas.OrderCreated](), "created_at")

// FieldsV1 is the order as the first released version of OrderCreated lays it out.
func (o *Order) FieldsV1() []any {
	return []any{o.ID, o.CustomerID, o.Amount, o.Currency, o.PaymentMethod, time.Now().UnixMilli()}
}

// SchemaID is the id of the schema that `payonce setup` registered for orders.
func (p *Pipeline) SchemaID() int {
	p.t.Helper()
	return Get[struct{ ID int }](p.t, p.ordersSubject()+"/1").ID
}

// RegisterSchema adds a version of OrderCreated and returns its id.
func (p *Pipeline) RegisterSchema(schema string) int {
	p.t.Helper()
	body, err := json.Marshal(map[string]string{"schema": schema})
	require.NoError(p.t, err)
	answer := Call(p.t, http.MethodPost, p.ordersSubject(), string(body))
	require.Equal(p.t, http.StatusOK, answer.Status, answer.Body)
	return Decode[struct{ ID int }](p.t, answer).ID
}

func (p *Pipeline) ordersSubject() string {
	return p.Registry + "/subjects/" + p.Kafka.Name(Orders) + "-value/versions"
}

// Records is the orders as another producer would write them to one partition of orders: with no headers.
func (p *Pipeline) Records(partition int32, orders ...*Order) (records []*kgo.Record) {
	p.t.Helper()
	schemaID := p.SchemaID()
	for _, o := range orders {
		records = append(records, &kgo.Record{
			Topic: p.Kafka.Name(Orders), Partition: partition, Key: []byte(o.ID), Value: Avro(schemaID, o.Fields()...),
		})
	}
	return records
}

// Write puts the orders on one partition of orders.
func (p *Pipeline) Write(partition int32, orders ...*Order) {
	p.t.Helper()
	p.Produce(p.Records(partition, orders...)...)
}

// WriteCommand asks for an operation as another producer would, past the order API's checks.
func (p *Pipeline) WriteCommand(o *Order, command schemas.PaymentCommand) {
	p.t.Helper()
	command.OrderID, command.Order, command.RequestedAt = o.ID, Avro(p.SchemaID(), o.Fields()...), time.Now()
	value, err := codecOf[schemas.PaymentCommand](p, Commands).Encode(command)
	require.NoError(p.t, err)
	p.Produce(&kgo.Record{Topic: p.Kafka.Name(Commands), Key: []byte(o.ID), Value: value})
}

// Produce writes records as they are, and sets their offsets.
func (p *Pipeline) Produce(records ...*kgo.Record) {
	p.t.Helper()
	client := testenv.Client(p.t, p.Kafka, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(p.t, client.ProduceSync(p.t.Context(), records...).FirstErr())
}
