package order

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/metadata"
	"example.com/payonce/internal/recovery"
	"example.com/payonce/schemas"
)

// withFields adds JSON members to the sample order.
func withFields(fields string) string { return with("}", ","+fields+"}") }

func invoice(reference string) string { return withFields(fmt.Sprintf(`"reference":%q`, reference)) }

func (in *instance) end(id string, status schemas.PaymentStatus, code string) {
	in.t.Helper()
	_, err := in.results.writes.Do(in.t.Context(), outcomeOf(schemas.PaymentCompleted{
		OrderID: id, Status: status, ProviderRef: "pi_1", FailureCode: code, AdviceCode: "try_again_later",
	}))
	require.NoError(in.t, err)
}

func (in *instance) requireTakenBy(holderID, key, body string) {
	in.t.Helper()
	p := decode[httpserve.Problem](in.t, in.post(key, body), http.StatusConflict)
	assert.Equal(in.t, []string{"reference", holderID}, []string{p.Field, p.DuplicateOf})
	assert.Contains(in.t, p.Detail, holderID)
}

func TestAReferenceIsTakenUntilItsOrderFails(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	first := in.place("first", invoice(" INV-1 "))
	require.Equal(t, "INV-1", first.Reference)
	in.requireTakenBy(first.ID, "second", invoice("INV-1"))
	assert.Equal(t, first, in.place("first", invoice("INV-1")), "the key is looked at before the reference")

	in.end(first.ID, schemas.StatusFailed, "insufficient_funds")
	second := in.place("second", invoice("INV-1")) // the refusal has not used its key up
	first = in.place("first", invoice("INV-1"))
	assert.Equal(t, []string{"failed", "pi_1", "try_again_later"}, []string{string(first.Status), first.ProviderRef, first.AdviceCode})

	in.end(second.ID, schemas.StatusPaid, "")
	in.requireTakenBy(second.ID, "third", invoice("INV-1"))
	second = in.order(second.ID)
	assert.Equal(t, []string{"pi_1", ""}, []string{second.ProviderRef, second.AdviceCode})
	assert.Equal(t, []answer{first, second}, in.all("reference=INV-1"))
	assert.Equal(t, []answer{first}, in.all("failure_code=Insufficient_Funds"))
	assert.Empty(t, in.all("reference=INV"))
	in.awaitMetric(`payonce_orders_refused_total{reason="reference_taken"} 2`)
}

func TestOfOrdersThatArriveAtOnceOneGetsEachReference(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	instances := []*instance{p.instance(), p.instance()}
	const references = 20
	answers := make([]*httptest.ResponseRecorder, 10*references)
	var clients sync.WaitGroup
	for i := range answers {
		clients.Go(func() { answers[i] = instances[i/references%2].post(fmt.Sprint(i), invoice(fmt.Sprint(i%references))) })
	}
	clients.Wait()

	holders := map[string]string{}
	for _, o := range instances[0].all("") {
		holders[o.Reference] = o.ID
	}
	for i, w := range answers {
		if holder := holders[fmt.Sprint(i%references)]; w.Code == http.StatusAccepted {
			assert.Equal(t, holder, decode[answer](t, w, w.Code).ID)
		} else {
			assert.Equal(t, holder, decode[httpserve.Problem](t, w, http.StatusConflict).DuplicateOf)
		}
	}
	assert.Len(t, holders, references)
	assert.EqualValues(t, references, p.rows("orders"))
	assert.EqualValues(t, references, p.rows(outboxTable)+p.rows(waitingTable))
}

func TestARecoveryKeepsBothOrdersOfAReferenceAndEitherHoldsIt(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()
	later := in.place("later", invoice("INV-1"))
	lost := order{ID: "01900000-0000-7000-8000-000000000000", key: "lost", content: later.content, Status: paid, ProviderRef: "pi_lost"}
	require.NoError(t, orderTable{NewStore(p.deps)}.Restore(t.Context(), []recovery.Row{lost.row()}))
	require.Len(t, in.all("reference=INV-1"), 2)
	assert.Equal(t, "pi_lost", in.order(lost.ID).ProviderRef)

	in.end(later.ID, schemas.StatusFailed, "duplicate_reference")
	in.requireTakenBy(lost.ID, "third", invoice("INV-1"))
	assert.Equal(t, lost.ID, in.place("lost", withFields(`"reference":"INV-1","metadata":{"dropped by the provider":""}`)).ID)
}

func TestTheOptionalFieldsAreCheckedKeptAndCompared(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	const fields = `"reference":"a","provider_customer":"cus_1","metadata":{"plan":"gold & <b>","é":""}`
	placed := in.place("k", withFields(fields))
	assert.Equal(t, metadata.Pairs{"plan": "gold & <b>", "é": ""}, in.order(placed.ID).Metadata)
	assert.Equal(t, placed, in.place("k", withFields(`"metadata":{"é":"","plan":"gold & <b>"},"provider_customer":"cus_1 ","reference":"a"`)))
	assert.Equal(t, in.place("plain", sample), in.sloppy().place("plain", withFields(`"metadata":{},"reference":" ","provider_customer":null`)))

	for field, other := range map[string][2]string{"reference": {`"a"`, `"b"`}, "provider_customer": {"cus_1", ""}, "metadata": {"gold", "lead"}} {
		w := in.post("k", withFields(strings.Replace(fields, other[0], other[1], 1)))
		assert.Contains(t, decode[httpserve.Problem](t, w, http.StatusUnprocessableEntity).Detail, "another "+field)
	}
	for _, bad := range []string{
		`"metadata":{"order_id":"o1"}`, `"metadata":{"n":1}`, `"metadata":"x"`, `"reference":7`, `"reference":"` + strings.Repeat("x", 256) + `"`,
	} {
		p := decode[httpserve.Problem](t, in.post("new", withFields(bad)), http.StatusUnprocessableEntity)
		assert.Regexp(t, "^"+strings.Split(bad, `"`)[1], p.Field, bad)
	}
}

func TestAPageWithMuchMetadataEndsEarlyAndMissesNothing(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	large := content{CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: "pm", CaptureMethod: "automatic", Metadata: metadata.Pairs{}}
	for i := range 20 {
		large.Metadata[fmt.Sprint(i)] = strings.Repeat("x", 500)
	}
	var orders []order
	for i := range 60 {
		orders = append(orders, order{key: fmt.Sprint(i), content: large})
	}
	_, err := insertOrFind(in.deps.DB.DB, orders)
	require.NoError(t, err)

	assert.Less(t, in.fetch("/v1/orders?limit=1000").Body.Len(), maxPageMetadata+32<<10)
	assert.Len(t, in.all("limit=1000&created_to="+time.Now().UTC().Add(time.Hour).Format(time.RFC3339)), len(orders))
}
