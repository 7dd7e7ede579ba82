package order

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/internal/kafka"
)

func TestTermsReachTheEventInNormalForm(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	in.gate.open.Store(true)
	for fields, want := range map[string][4]string{
		`"payment_method_type":" Card ","capture_method":"AUTOMATIC","not_before":null`: {},
		`"payment_method_type":"SEPA_debit","mandate":" m1 ","capture_method":"Manual","return_url":"https://shop.example/paid",` +
			`"not_before":"2026-01-31 13:00:00.0001+0100"`: {"sepa_debit", "m1", "manual", "https://shop.example/paid"},
	} {
		placed := in.sloppy().place(fields, withFields(fields))
		assert.Equal(t, placed, in.order(placed.ID))
		assert.Empty(t, placed.Phase, "a past time is due at once")
		event, err := in.publisher.orders.Decode(t.Context(), in.queued(kafka.OrdersTopic, placed.ID)[0], nil)
		require.NoError(t, err)
		assert.Equal(t, want, [4]string{event.PaymentMethodType, event.Mandate, event.CaptureMethod, event.ReturnURL})
		assert.Empty(t, orderFrom(event).firstDifference(placed.content))
		if placed.NotBefore != nil {
			assert.Contains(t, in.fetch("/v1/orders/"+placed.ID).Body.String(), `"not_before":"2026-01-31T12:00:00.001Z"`, "it is never early")
		}
	}
}

func TestEachTermIsPartOfTheOrderAndWaitsForAnUpgrade(t *testing.T) {
	t.Parallel()
	p := newParts(t)
	in := p.instance()
	plain := in.place("plain", sample)
	assert.Equal(t, plain, in.place("plain", withFields(`"payment_method_type":"card","capture_method":"automatic","not_before":"0001-01-01T00:00:00Z"`)))
	terms := map[string]string{
		"payment_method_type": "link", "mandate": "m1", "capture_method": "manual", "return_url": "app://paid", "not_before": "2026-01-31T12:00:00Z",
	}
	for field, value := range terms {
		body := withFields(`"` + field + `":"` + value + `"`)
		assert.Contains(t, refusal(t, in.post("plain", body), http.StatusUnprocessableEntity), "another "+field)
		in.place(field, body)
	}
	assert.EqualValues(t, len(terms), p.rows(waitingTable))
	assert.EqualValues(t, 1, p.rows(outboxTable))
}

func TestBadTermsAreRefusedByName(t *testing.T) {
	t.Parallel()
	in := newParts(t).instance()
	for _, bad := range []struct{ field, body, says string }{
		{"payment_method_type", withFields(`"payment_method_type":"a b"`), "such as card"},
		{"capture_method", withFields(`"capture_method":"later"`), "automatic or manual"},
		{"return_url", withFields(`"return_url":"/paid"`), "a whole URL"},
		{"not_before", withFields(`"not_before":"2026-01-31"`), "the time of day and the zone"},
		{"not_before", withFields(`"not_before":"2026-01-31T12:00:00"`), "the time of day and the zone"},
		{"not_before", withFields(`"not_before":"2026-02-30T12:00:00Z"`), "day out of range"},
		{"not_before", withFields(`"not_before":""`), "must be a time"},
		{"not_before", withFields(`"not_before":1769860800`), "must be a time"},
		{"not_before", withFields(`"not_before":"9999-12-31T23:59:59Z"`), "90 days"},
		{"not_before", dueIn(91 * 24 * time.Hour), "90 days"},
	} {
		problem := decode[httpserve.Problem](t, in.post("k", bad.body), http.StatusUnprocessableEntity)
		assert.Equal(t, bad.field, problem.Field)
		assert.Contains(t, problem.Detail, bad.says)
	}
	assert.Contains(t, refusal(t, in.fetch("/v1/orders?phase=paid"), http.StatusBadRequest), "must be scheduled")
}
