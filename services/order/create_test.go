package order

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/payonce/internal/database"
	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/metadata"
	"example.com/payonce/internal/testenv"
	"example.com/payonce/internal/tracing"
	"example.com/payonce/retrytopic"
	"example.com/payonce/schemas"
)

func TestAnAcceptedOrderIsPublishedWithItsTrace(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.createTopics()
	in := p.instance()
	in.run()

	const traceParent = "00-0102030405060708090a0b0c0d0e0f10-1112131415161718-01"
	r := orderRequest("traced", sample)
	r.Header.Set(tracing.Header, traceParent)
	w := in.do(r)
	placed := decode[answer](t, w, http.StatusAccepted)
	asked := content{CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: "pm_card_visa", Metadata: metadata.Pairs{}}
	asked.PaymentMethodType, asked.CaptureMethod = "card", "automatic"
	assert.Equal(t, answer{content: asked, ID: placed.ID, Status: pending, CreatedAt: placed.CreatedAt}, placed)
	assert.Regexp(t, `"created_at":"[\d-]+T[\d:]+\.\d{3}Z"`, w.Body.String())
	assert.Equal(t, w.Body.String(), in.fetch(w.Header().Get("Location")).Body.String())

	r = orderRequest("badly traced", sample)
	r.Header.Set(tracing.Header, "<script>")
	require.Equal(t, http.StatusAccepted, in.do(r).Code)

	testenv.Eventually(t, "both events", func() bool { return len(p.published()) == 2 })
	records := p.published()
	event, err := in.publisher.orders.Decode(t.Context(), records[0].Value, nil)
	require.NoError(t, err)
	assert.Equal(t, schemas.OrderCreated{
		OrderID: placed.ID, CustomerID: "c1", Amount: 1999, Currency: "USD", PaymentMethod: "pm_card_visa", CreatedAt: placed.CreatedAt,
	}, event)
	assert.Equal(t, placed.ID, string(records[0].Key))
	assert.Equal(t, []kgo.RecordHeader{
		{Key: tracing.Header, Value: []byte(traceParent)},
		{Key: "payonce-key-hash", Value: []byte("d84973128c82104ddb9b0b207288b07b")}, // half the SHA-256 of the key
	}, records[0].Headers)
	assert.Nil(t, retrytopic.Header(records[1].Headers, tracing.Header))
}

func TestOneKeyIsOneOrder(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()
	first := in.place(`a"b`, sample)

	for _, body := range []string{
		sample,
		with("USD", " usd"),
		with(`"c1"`, `" c\u0031 "`),
		"\ufeff{\r\n\"payment_method\":\"pm_card_visa\",\"currency\":\"USD\",\"amount\":1999,\"customer_id\":\"c1\"}\r\n",
	} {
		w := in.sloppy().post(`"a\"b"`, body)
		assert.Equal(t, first, decode[answer](t, w, http.StatusAccepted))
		assert.Equal(t, "true", w.Header().Get("Idempotent-Replayed"))
	}
	for field, body := range map[string]string{
		"customer_id": with("c1", "C1"), "amount": with("1999", "2000"), "currency": with("USD", "EUR"), "payment_method": with("visa", "amex"),
	} {
		problem := decode[httpserve.Problem](t, in.post(`a"b`, body), http.StatusUnprocessableEntity)
		assert.Equal(t, keyHeader, problem.Field)
		assert.Contains(t, problem.Detail, field)
	}
	assert.NotEqual(t, first.ID, in.place(`A"B`, sample).ID)
	assert.EqualValues(t, 2, p.rows(outboxTable))
	in.awaitMetric(`payonce_orders_accepted_total 2`)
	in.awaitMetric(`payonce_orders_refused_total{reason="key_reused"} 4`)
}

func TestTwoHundredClientsWithOneKeyMakeOneOrder(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	instances := []*instance{p.instance(), p.instance()}

	answers := make([]*httptest.ResponseRecorder, 200)
	var clients sync.WaitGroup
	for i := range answers {
		// Half of them disagree about the amount, and other orders share their transactions.
		clients.Go(func() { answers[i] = instances[i%2].post("shared", with("1999", fmt.Sprint(1+i/100))) })
		clients.Go(func() { assert.Equal(t, http.StatusAccepted, instances[i%2].post(fmt.Sprint(i/2), sample).Code) })
	}
	clients.Wait()

	seen := map[string]int{}
	for i, w := range answers {
		if w.Code != http.StatusUnprocessableEntity {
			got := decode[answer](t, w, http.StatusAccepted)
			assert.EqualValues(t, 1+i/100, got.Amount)
			seen[got.ID]++
		}
	}
	require.Len(t, seen, 1)
	for _, n := range seen {
		assert.Equal(t, 100, n)
	}
	assert.EqualValues(t, 101, p.rows("orders"))
	assert.EqualValues(t, 101, p.rows(outboxTable))
}

func TestBadInputIsRefusedNamingTheField(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()
	long := strings.Repeat("x", 256)
	for _, c := range []struct {
		key, body string
		code      int
		field     string
	}{
		{"", sample, 400, keyHeader},
		{`""`, sample, 400, keyHeader},
		{long, sample, 400, keyHeader},
		{"caf\xe9", sample, 400, keyHeader},
		{"k", with(`"amount":1999,`, ""), 422, "amount"},
		{"k", with("1999", "null"), 422, "amount"},
		{"k", with("1999", "0"), 422, "amount"},
		{"k", with("1999", "-1"), 422, "amount"},
		{"k", with("1999", "19.99"), 422, "amount"},
		{"k", with("1999", "20.00"), 422, "amount"},
		{"k", with("1999", `"1999"`), 422, "amount"},
		{"k", with("1999", "1000000000000"), 422, "amount"},
		{"k", with(`1999,"currency":"USD"`, `10000000000,"currency":"ISK"`), 422, "amount"},
		{"k", with("1999", "99999999999999999999"), 422, "amount"},
		{"k", with(`1999,"currency":"USD"`, `1234,"currency":"KWD"`), 422, "amount"},
		{"k", with("USD", "ZZZ"), 422, "currency"},
		{"k", with(`"USD"`, "840"), 422, "currency"},
		{"k", with("c1", " "), 422, "customer_id"},
		{"k", with("c1", long), 422, "customer_id"},
		{"k", with("c1", `\u0000`), 422, "customer_id"},
		{"k", with("c1", "\xff"), 400, "customer_id"},
		{"k", with("pm_card_visa", ""), 422, "payment_method"},
		{"k", with("{", `{"status":"paid",`), 422, "status"},
		{"k", with("amount", "Amount"), 422, "Amount"},
		{"k", with("{", `{"amount":1,`), 400, "amount"},
		{"k", sample + sample, 400, ""},
		{"k", sample + strings.Repeat(" ", 64<<10), 413, ""},
	} {
		assert.Equal(t, c.field, decode[httpserve.Problem](t, in.post(c.key, c.body), c.code).Field, "%.100s", c.body)
	}
	twoKeys := orderRequest("k", sample)
	twoKeys.Header.Add(keyHeader, "other")
	assert.Equal(t, keyHeader, decode[httpserve.Problem](t, in.do(twoKeys), http.StatusBadRequest).Field)

	assert.Zero(t, p.rows("orders"))
	in.place("k", with(`1999,"currency":"USD"`, `1230,"currency":"KWD"`)) // a refusal does not use the key up
	in.place(`"`+long[1:]+`"`, sample)
}

func TestOrdersNeedTheKeyWhenOneIsSet(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	p.http.APIKey = "secret"
	in := p.instance()
	assert.Equal(t, http.StatusUnauthorized, in.post("k", sample).Code)
	assert.Equal(t, http.StatusUnauthorized, in.fetch("/v1/orders").Code)
	assert.Equal(t, http.StatusUnauthorized, in.fetch("/v1/orders/1").Code)

	r := orderRequest("k", sample)
	r.Header.Set("Authorization", "Bearer secret")
	assert.Equal(t, http.StatusAccepted, in.do(r).Code)
}

func TestNewSaysWhatToFix(t *testing.T) {
	t.Parallel()
	db, err := database.Open(t.Context(), database.Config{URL: testenv.DatabaseURL(t)})
	require.NoError(t, err)
	defer db.Close()
	_, err = New(t.Context(), testenv.Defaults[Config](t), Deps{DB: db})
	assert.ErrorContains(t, err, "run `payonce setup`")
	_, err = New(t.Context(), Config{}, Deps{DB: db})
	assert.ErrorContains(t, err, "--max-order-requests")
}
