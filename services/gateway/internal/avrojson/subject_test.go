package avrojson

import (
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"example.com/payonce/internal/avrocodec"
	"example.com/payonce/internal/embedded"
)

// order is what the consumers of the tests' topic read.
type order struct {
	CustomerID string    `avro:"customer_id"`
	CreatedAt  time.Time `avro:"created_at"`
}

const orderText = `{"type":"record","name":"Order","fields":[
	{"name":"customer_id","type":"string"},
	{"name":"created_at","type":{"type":"long","logicalType":"timestamp-millis"}}]}`

// newOrdersSubject also returns a function that registers a schema as another producer would.
func newOrdersSubject(t *testing.T) (*Subject, func(subject, text string, references ...sr.SchemaReference) int) {
	registry, err := embedded.NewRegistry("")
	require.NoError(t, err)
	server := httptest.NewServer(registry)
	t.Cleanup(server.Close)
	client, err := avrocodec.NewRegistryClient(server.URL, "", "")
	require.NoError(t, err)
	register := func(subject, text string, references ...sr.SchemaReference) int {
		created, err := client.API.CreateSchema(t.Context(), subject, sr.Schema{Schema: text, References: references})
		require.NoError(t, err)
		return created.ID
	}
	register("orders-value", orderText)
	return NewSubject(client, "orders", avrocodec.NewRecordType[order](orderText)), register
}

func TestAFieldsTypeMayComeFromAnotherSubject(t *testing.T) {
	t.Parallel()
	subject, register := newOrdersSubject(t)
	register("geo/country", `{"type":"enum","name":"geo.Country","symbols":["DE","FR"]}`)
	register("address", `{"type":"record","name":"geo.Address","fields":[{"name":"country","type":"Country"}]}`,
		sr.SchemaReference{Name: "geo.Country", Subject: "geo/country", Version: 1})
	id := register("orders-value", strings.Replace(orderText, `[`, `[{"name":"ship_to","type":["null","geo.Address"],"default":null},`, 1),
		sr.SchemaReference{Name: "geo.Address", Subject: "address", Version: 1})
	value := avrocodec.Frame(uint32(id), []byte("\x02\x02"+"\x04c1"+"\x02"))

	text, err := subject.ToJSON(t.Context(), value, nil)
	require.NoError(t, err)
	assert.Contains(t, string(text), `"ship_to":{"geo.Address":{"country":"FR"}}`)
	_, err = subject.Check(t.Context(), value)
	assert.NoError(t, err)
}

func TestASubjectGivesOutOnlyWhatItsConsumersCanRead(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	subject, register := newOrdersSubject(t)
	nullableText := strings.Replace(orderText, `"string"`, `["null","string"]`, 1)
	microsText := strings.Replace(nullableText, "-millis", "-micros", 1)
	nullable, micros := register("orders-value", nullableText), register("orders-value", microsText)

	latest, err := subject.Latest(ctx)
	require.NoError(t, err)
	assert.Equal(t, nullable, latest.ID())
	_, err = latest.FromJSON([]byte(`{"customer_id":null,"created_at":1}`))
	assert.ErrorContains(t, err, "field customer_id: it is null")

	for range 2 { // first fetched, then remembered
		_, byID := subject.ByID(ctx, micros)
		_, byText := subject.ByText(ctx, microsText)
		_, checked := subject.Check(ctx, avrocodec.Frame(uint32(micros), []byte("\x02\x04c1"+"\x02")))
		for _, err := range []error{byID, byText, checked} {
			assert.ErrorIs(t, err, avrocodec.ErrNotRegistered)
			assert.ErrorContains(t, err, "field created_at: timestamp-micros is not timestamp-millis")
		}
	}
}
