package schemas_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"example.com/payonce/schemas"
)

func TestRegisterIsRepeatableAndGuardsTheSubject(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	require.NoError(t, schemas.Register[schemas.OrderCreated](ctx, w.registry, "orders"))
	versions, err := w.admin.SubjectVersions(ctx, "orders-value")
	require.NoError(t, err)
	assert.Equal(t, []int{1}, versions)
	assert.Equal(t, sr.CompatFullTransitive, w.admin.Compatibility(ctx, "orders-value")[0].Level)

	assert.ErrorContains(t, schemas.Register[schemas.PaymentCompleted](ctx, w.registry, "orders"), "incompatible")
}

func TestAMissingSchemaSaysToRunSetup(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for _, topic := range []string{"unknown", "payments"} {
		_, err := schemas.NewCodec[schemas.OrderCreated](t.Context(), w.registry, topic)
		assert.ErrorContains(t, err, "run `payonce setup`")
	}
}

func TestRegistryFaultsPass(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		answer http.HandlerFunc
		advice string
	}{
		"401":             {reply(401, `{"error_code":40101}`), "--registry-password"},
		"403":             {reply(403, `{"error_code":40301}`), "--registry-password"},
		"429":             {reply(429, "Slow down"), "its health"},
		"500":             {reply(500, `{"error_code":50001}`), "its health"},
		"503 with a code": {reply(503, `{"error_code":40403}`), "its health"},
		"a proxy's 404":   {reply(404, "<html>\nNot found</html>"), "check --registry"},
		"a wrong path":    {reply(404, `{"error_code":404}`), "check --registry"},
		"a redirect":      {http.RedirectHandler("/login", http.StatusFound).ServeHTTP, "HTTP 302"},
		"a login page":    {reply(200, "<html>\nSign in</html>"), "check --registry"},
		"a huge page":     {reply(200, strings.Repeat("<p>", 1<<20)), "larger than"},
		"other JSON":      {reply(200, `{"ok":true}`), "no schema"},
		"a cut line":      {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "cannot reach"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			value := framed(w.withExtra(t, `"long"`), long(1), orderBody)
			w.answerWith(c.answer)

			_, err := w.orders.Decode(t.Context(), value, nil)
			require.ErrorContains(t, err, c.advice)
			assert.False(t, schemas.IsRecordFault(err))
			assert.NotContains(t, err.Error(), "\n")
			assert.Error(t, w.registry.Ping(t.Context()))

			w.heal()
			_, err = w.orders.Decode(t.Context(), value, nil)
			assert.NoError(t, err)
			assert.NoError(t, w.registry.Ping(t.Context()))
		})
	}
}

// doubling returns fields whose types each use the one before, in the given way.
func doubling(levels int, use string) (fields []string) {
	fields = []string{`{"name":"f0","type":{"type":"record","name":"T0","fields":[]}}`}
	for i := 1; i <= levels; i++ {
		inner := strings.ReplaceAll(use, "PREVIOUS", fmt.Sprint("T", i-1))
		fields = append(fields, fmt.Sprintf(`{"name":"f%d","type":{"type":"record","name":"T%[1]d","fields":[%s]}}`, i, inner))
	}
	return fields
}

func TestUnusableWriterSchemasAreUndecodable(t *testing.T) {
	t.Parallel()
	extra := func(fieldType string) sr.Schema {
		return sr.Schema{Schema: withFields(orderText, `{"name":"extra","type":`+fieldType+`}`)}
	}
	for name, c := range map[string]struct {
		schema sr.Schema
		reason string
	}{
		"Protobuf":        {sr.Schema{Schema: "message M {}", Type: sr.TypeProtobuf}, "PROTOBUF, not Avro"},
		"not JSON":        {sr.Schema{Schema: "{"}, "not JSON"},
		"not Avro":        {extra(`"mo\nney"`), "not Avro"},
		"not a record":    {sr.Schema{Schema: `"string"`}, "string is not payonce.OrderCreated"},
		"a missing field": {sr.Schema{Schema: without(t, orderText, "amount")}, "field amount: the writer lacks it"},
		"a field twice":   {sr.Schema{Schema: withFields(orderText, `{"name":"amount","type":"long"}`)}, "has amount twice"},
		"huge":            {sr.Schema{Schema: orderText + strings.Repeat(" ", 1<<20)}, "larger than 1 MiB"},
		"huger":           {sr.Schema{Schema: orderText + strings.Repeat(" ", 3<<20)}, "larger than 1 MiB"},
		"deep":            {extra(strings.Repeat(`{"type":"array","items":`, 1000) + `"long"` + strings.Repeat("}", 1000)), "nests deeper"},
		"a huge fixed":    {extra(`{"type":"fixed","name":"F","size":1000000000000},"default":""`), "fits an int"},
		"an empty union":  {extra(`[],"default":null`), "field extra: union branch"},
		"endless":         {extra(`{"type":"record","name":"A","aliases":["B"],"fields":[{"name":"b","type":"B"}]}`), "nests deeper"},
		"long names": {extra(`{"type":"record","name":"` + strings.Repeat("n", 1<<19) + `.A","fields":[` +
			strings.Repeat(`{"name":"a","type":"A"},`, 20) + `{}]}`), "names take more"},
		"doubling types": {sr.Schema{Schema: withFields(orderText,
			doubling(28, `{"name":"a","type":"PREVIOUS"},{"name":"b","type":"PREVIOUS"}`)...)}, "more values"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			answer, err := json.Marshal(c.schema)
			require.NoError(t, err)
			w.answerWith(reply(200, string(answer)))
			before := w.requests.Load()
			for range 2 {
				_, err = w.orders.Decode(t.Context(), framed(77, orderBody), nil)
				requireUndecodable(t, err, c.reason)
			}
			assert.Equal(t, before+1, w.requests.Load(), "the verdict is remembered")
		})
	}
}

func TestAnIDRegisteredLaterBecomesDecodable(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	value := framed(w.results.ID()+1, long(1), orderBody)
	_, err := w.orders.Decode(t.Context(), value, nil)
	require.ErrorIs(t, err, schemas.ErrUndecodable)
	w.withExtra(t, `"long"`)
	_, err = w.orders.Decode(t.Context(), value, nil)
	assert.NoError(t, err)
}

func TestAGUIDDoesNotWaitForARegistryWithoutGUIDs(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.answerWith(reply(200, `{"id":1,"schema":"{}"}`))
	codec, err := schemas.NewCodec[schemas.OrderCreated](t.Context(), w.registry, "orders")
	require.NoError(t, err)
	w.answerWith(reply(404, `{"error_code":404}`))
	_, err = codec.Decode(t.Context(), orderBody, bytes.Repeat([]byte{1}, 17))
	requireUndecodable(t, err, "no GUIDs")
}

func TestCallersShareOneFetchThatOutlivesTheFirst(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	value := framed(w.withExtra(t, `"long"`), long(1), orderBody)
	before := w.requests.Load()
	first, giveUp := context.WithCancel(t.Context())
	release := make(chan struct{})
	w.answerWith(func(rw http.ResponseWriter, req *http.Request) {
		giveUp()
		<-release
		w.real.ServeHTTP(rw, req)
	})

	_, err := w.orders.Decode(first, value, nil)
	assert.ErrorIs(t, err, context.Canceled)
	assert.NotErrorIs(t, err, schemas.ErrUndecodable)

	var others sync.WaitGroup
	for range 50 {
		others.Go(func() {
			_, err := w.orders.Decode(t.Context(), value, nil)
			assert.NoError(t, err)
		})
	}
	close(release)
	others.Wait()
	assert.Equal(t, before+1, w.requests.Load())
}

func TestOnlySoManySchemasAreRemembered(t *testing.T) {
	t.Parallel()
	const limit, used = 128, 160
	w := newWorld(t)
	answer, err := json.Marshal(sr.Schema{Schema: orderText})
	require.NoError(t, err)
	w.answerWith(reply(200, string(answer)))
	decodeAll := func() (decoded int) {
		for i := range used {
			if _, err := w.orders.Decode(t.Context(), framed(100+i, orderBody), nil); err == nil {
				decoded++
			}
		}
		return decoded
	}
	require.Equal(t, used, decodeAll())
	w.answerWith(reply(503, ""))
	assert.Equal(t, limit, decodeAll())
}

func TestCredentialsAreSentAndNeverShown(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.answerWith(func(rw http.ResponseWriter, req *http.Request) {
		if user, password, _ := req.BasicAuth(); user != "ann" || password != "s3cret" {
			reply(401, `{"message":"refused `+password+`"}`)(rw, req)
			return
		}
		w.real.ServeHTTP(rw, req)
	})
	ping := func(cfg schemas.RegistryConfig) error {
		registry, err := schemas.NewRegistry(cfg)
		if err != nil {
			return err
		}
		return registry.Ping(t.Context())
	}
	as := func(userinfo string) string { return strings.Replace(w.url, "//", "//"+userinfo+"@", 1) }

	assert.NoError(t, ping(schemas.RegistryConfig{URL: " " + w.url + "/ ", Username: "ann", Password: "s3cret"}))
	assert.NoError(t, ping(schemas.RegistryConfig{URL: as("ann:s3cret")}))
	for _, cfg := range []schemas.RegistryConfig{
		{},
		{URL: w.url, Username: "bob", Password: "s3cret"},
		{URL: w.url, Password: "s3cret"},
		{URL: w.url + "?key=s3cret"},
		{URL: as("bob:s3cret")},
		{URL: as("ann:s3cret%")},
		{URL: w.url + "/s3cret@127.0.0.1"},
		{URL: "ann:s3cret@127.0.0.1"},
	} {
		err := ping(cfg)
		require.ErrorContains(t, err, "--registry")
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
