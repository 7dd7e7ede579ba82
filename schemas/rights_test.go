package schemas_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sr"

	"example.com/payonce/schemas"
)

// deny answers the requests whose method and path contain a text, and leaves the rest to the registry.
func (w *world) deny(part string, answer http.HandlerFunc) {
	w.answerWith(func(rw http.ResponseWriter, req *http.Request) {
		if strings.Contains(req.Method+" "+req.URL.Path, part) {
			answer(rw, req)
		} else {
			w.real.ServeHTTP(rw, req)
		}
	})
}

func TestOneRefusedSchemaIsNoOutage(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]http.HandlerFunc{
		"401":                reply(401, `{"error_code":40101}`),
		"403":                reply(403, `{"error_code":40301}`),
		"500":                reply(500, `{"error_code":50001}`),
		"a page":             reply(404, "<html>\nNot found</html>"),
		"404 with no code":   reply(404, `{}`),
		"a follower's 40403": reply(404, `{"error_code":40403}`),
		"other JSON":         reply(200, `{"ok":true}`),
		"a cut line":         func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		w := newWorld(t)
		id := w.withExtra(t, `"long"`)
		value := framed(id, long(1), orderBody)
		w.deny(fmt.Sprint("/ids/", id), answer)
		_, err := w.orders.Decode(t.Context(), value, nil)
		assert.ErrorIs(t, err, schemas.ErrWithheld, name)
		assert.ErrorContains(t, err, fmt.Sprint("schema ", id), name)

		w.heal()
		_, err = w.orders.Decode(t.Context(), value, nil)
		assert.NoError(t, err, name)
	}
}

func TestAFloodOfRefusedRecordsMakesFewRequestsAndHidesNoGoodSchema(t *testing.T) {
	t.Parallel()
	for name, idOf := range map[string]func(int) int{
		"one id":   func(int) int { return 900_000 },
		"many ids": func(i int) int { return 900_000 + i },
	} {
		w := newWorld(t)
		good := w.register(t, "orders-value", withFields(orderText, `{"name":"extra","type":"long","default":0}`))
		w.deny("/ids/9", reply(403, `{"error_code":40301}`))
		began := time.Now()
		for i := range 5000 {
			_, err := w.orders.Decode(t.Context(), framed(idOf(i), orderBody), nil)
			require.ErrorIs(t, err, schemas.ErrWithheld, name)
		}
		// The bound is a rate, so a slow machine is allowed more.
		assert.Less(t, float64(w.requests.Load()), 200*(time.Since(began).Seconds()+1), name)
		_, err := w.orders.Decode(t.Context(), framed(good, long(1), orderBody), nil)
		assert.NoError(t, err, name)
	}
}

func TestAnIDIsLookedUpInItsSubjectsContext(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	value := framed(w.withExtra(t, `"long"`), long(1), orderBody)
	w.answerWith(func(rw http.ResponseWriter, req *http.Request) {
		if req.URL.Query().Get("subject") == "orders-value" {
			w.real.ServeHTTP(rw, req)
		} else {
			reply(404, `{"error_code":40403}`)(rw, req)
		}
	})
	_, err := w.orders.Decode(t.Context(), value, nil)
	assert.NoError(t, err)
}

func TestRegisterNeedsOnlyToReadASubjectThatWasMadeBeforehand(t *testing.T) {
	t.Parallel()
	for _, status := range []int{401, 403, 405, 422} {
		w, ctx := newWorld(t), t.Context()
		w.register(t, "same-value", orderText)
		redocumented := w.register(t, "alike-value", strings.Replace(orderText, "An order", "Our order", 1))
		w.register(t, "micros-value", strings.Replace(orderText, "-millis", "-micros", 1))
		w.answerWith(func(rw http.ResponseWriter, req *http.Request) {
			if strings.HasPrefix(req.URL.Path, "/config") || req.Method == http.MethodPost && strings.HasSuffix(req.URL.Path, "/versions") {
				reply(status, `{}`)(rw, req)
			} else {
				w.real.ServeHTTP(rw, req)
			}
		})

		assert.NoError(t, schemas.Register[schemas.OrderCreated](ctx, w.registry, "same"))
		assert.NoError(t, schemas.Register[schemas.OrderCreated](ctx, w.registry, "alike"))
		codec, err := schemas.NewCodec[schemas.OrderCreated](ctx, w.registry, "alike")
		require.NoError(t, err)
		assert.Equal(t, redocumented, codec.ID())
		for _, topic := range []string{"micros", "absent"} {
			err := schemas.Register[schemas.OrderCreated](ctx, w.registry, topic)
			assert.ErrorIs(t, err, schemas.ErrMayNotRegister)
			assert.ErrorContains(t, err, topic+"-value")
		}
	}
}

func TestRegisterKeepsWhatTheRegistrysOwnerHasConfigured(t *testing.T) {
	t.Parallel()
	w, ctx := newWorld(t), t.Context()
	require.NoError(t, w.admin.SetCompatibility(ctx, sr.SetCompatibility{Level: sr.CompatFull}, "own-value")[0].Err)
	require.NoError(t, schemas.Register[schemas.OrderCreated](ctx, w.registry, "own"))
	assert.Equal(t, sr.CompatFull, w.admin.Compatibility(ctx, "own-value")[0].Level)

	put := make(chan []byte, 1)
	w.deny(" /config", func(rw http.ResponseWriter, req *http.Request) {
		switch {
		case req.Method == http.MethodPut:
			body, _ := io.ReadAll(req.Body)
			put <- body
			reply(200, string(body))(rw, req)
		case req.URL.Path == "/config":
			reply(200, `{"compatibilityLevel":"BACKWARD","normalize":true}`)(rw, req)
		default:
			w.real.ServeHTTP(rw, req)
		}
	})
	require.NoError(t, schemas.Register[schemas.OrderCreated](ctx, w.registry, "new"))
	require.Len(t, put, 1)
	assert.JSONEq(t, `{"compatibility":"FULL_TRANSITIVE","normalize":true}`, string(<-put))
}
