package check

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"
)

func TestEachWayOfBreakingTheWebhooksIsFound(t *testing.T) {
	secret := "whsec_" + strings.Repeat("good", 8)
	accept := func(signedWith, id string, body Body) Webhook {
		payload, err := json.Marshal(body)
		require.NoError(t, err)
		signer, err := standardwebhooks.NewWebhook(signedWith)
		require.NoError(t, err)
		now := time.Now()
		signature, err := signer.Sign(id, now, payload)
		require.NoError(t, err)
		w := ReadWebhook(secret, http.Header{"Webhook-Id": {id}, "Webhook-Timestamp": {fmt.Sprint(now.Unix())}, "Webhook-Signature": {signature}}, payload)
		w.Accepted = true
		return w
	}
	paid := Body{"order.paid", start.Add(time.Second), Data{OrderID: "o1", Status: "paid", Amount: 1999, Currency: "USD"}}
	failed := Body{"order.failed", start.Add(time.Hour), Data{OrderID: "o2", Status: "failed", FailureCode: "card_declined"}}
	refunded := Body{"refund.succeeded", start.Add(time.Second), Data{OrderID: "o1", RefundID: "rf_1", Amount: 500}}
	refundedAgain := Body{"refund.succeeded", start.Add(time.Second), Data{OrderID: "o1", RefundID: "rf_2", Amount: 500}}

	for name, c := range map[string]struct {
		change func(*Shop)
		want   []Kind
	}{
		"a repeat is fine":        {func(s *Shop) { again(&s.Webhooks, 0) }, nil},
		"never sent":              {func(s *Shop) { remove(&s.Webhooks, 0) }, []Kind{MissingWebhook}},
		"never accepted":          {func(s *Shop) { s.Webhooks[0].Accepted = false }, []Kind{MissingWebhook}},
		"another secret":          {func(s *Shop) { s.Webhooks[0] = accept(strings.Repeat("evil", 8), "a", paid) }, []Kind{WrongWebhook, MissingWebhook}},
		"another amount":          {func(s *Shop) { s.Webhooks[0].Data.Amount++ }, []Kind{WrongWebhook}},
		"another type":            {func(s *Shop) { s.Webhooks[0].Type = failed.Type }, []Kind{WrongWebhook}},
		"another time":            {func(s *Shop) { s.Webhooks[0].Timestamp = start }, []Kind{WrongWebhook}},
		"no such result":          {func(s *Shop) { s.Webhooks = append(s.Webhooks, accept(secret, "c", Body{})) }, []Kind{WrongWebhook}},
		"a second id":             {func(s *Shop) { s.Webhooks = append(s.Webhooks, accept(secret, "c", paid)) }, []Kind{WrongWebhookID}},
		"one id for two":          {func(s *Shop) { s.Webhooks[1].ID = "a" }, []Kind{WrongWebhookID}},
		"a refund never sent":     {func(s *Shop) { remove(&s.Webhooks, 2) }, []Kind{MissingWebhook}},
		"a refund's second id":    {func(s *Shop) { s.Webhooks = append(s.Webhooks, accept(secret, "c", refunded)) }, []Kind{WrongWebhookID}},
		"one id for two refunds":  {func(s *Shop) { s.Webhooks[3].ID = "r1" }, []Kind{WrongWebhookID}},
		"another refunded amount": {func(s *Shop) { s.Webhooks[2].Data.Amount++ }, []Kind{WrongWebhook}},
		"payments that wait":      {func(s *Shop) { s.Failing[0].To = start.Add(time.Millisecond) }, []Kind{WaitedForShop}},
	} {
		shop := Shop{[]Webhook{accept(secret, "a", paid), accept(secret, "b", failed)}, []Span{{start, start.Add(time.Minute)}}}
		shop.Webhooks = append(shop.Webhooks, accept(secret, "r1", refunded), accept(secret, "r2", refundedAgain))
		c.change(&shop)
		var found []Kind
		for _, violation := range JudgeWebhooks(Records{Bodies: []Body{paid, failed, refunded, refundedAgain}}, shop) {
			found = append(found, violation.Kind)
		}
		require.Equal(t, c.want, found, name)
	}
}
