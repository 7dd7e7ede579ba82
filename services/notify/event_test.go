package notify

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"example.com/payonce/schemas"
)

// oneOfEach has an event for each type of webhook that is not a result.
var oneOfEach = map[string]schemas.PaymentEvent{
	"order.authorized":      {Type: schemas.EventPhaseChanged, Phase: schemas.PhaseAuthorized},
	"order.requires_action": {Type: schemas.EventPhaseChanged, Phase: schemas.PhaseRequiresAction},
	"refund.succeeded":      {Type: schemas.EventRefundChanged, RefundID: "rf_1", RefundAmount: 500, RefundStatus: schemas.RefundSucceeded, AmountRefunded: 700},
	"refund.failed":         {Type: schemas.EventRefundChanged, RefundID: "rf_1", RefundAmount: 500, RefundStatus: schemas.RefundFailed, RefundFailureCode: "declined"},
	"dispute.opened":        {Type: schemas.EventDisputeOpened, DisputeID: "dp_1", DisputeStatus: "needs_response"},
	"dispute.closed":        {Type: schemas.EventDisputeClosed, DisputeID: "dp_1", DisputeStatus: "needs_response", DisputeOutcome: "won"},
}

func TestAnEventsIDFollowsFromWhatHappened(t *testing.T) {
	t.Parallel()
	for kind, want := range map[string]struct{ id, data string }{
		"order.authorized":      {"msg_153d6dea88d657b1ee4e4a224c6e0b2f", `"amount":1999,"currency":"USD","provider_ref":"pi_1"`},
		"order.requires_action": {"msg_bca0c7040bf9069d5352afc9819dd6a6", `"amount":1999,"currency":"USD","provider_ref":"pi_1"`},
		"refund.succeeded":      {"msg_db5f07ab3961a6e9c28dab5bd43545f4", `"refund_id":"rf_1","amount":500,"currency":"USD","failure_code":"","amount_refunded":700`},
		"refund.failed":         {"msg_415f74273220ed6420fb57911ac63297", `"refund_id":"rf_1","amount":500,"currency":"USD","failure_code":"declined","amount_refunded":0`},
		"dispute.opened":        {"msg_f17e428e3282c9ea2d864a1fee662e61", `"dispute_id":"dp_1","status":"needs_response"`},
		"dispute.closed":        {"msg_4f9e7983586ccf383851a0e158a4c738", `"dispute_id":"dp_1","status":"won"`},
	} {
		e := oneOfEach[kind]
		e.OrderID, e.Reference, e.Amount, e.Currency, e.ProviderRef, e.OccurredAt = "o1", "invoice-7", 1999, "USD", "pi_1", completedAt
		body, err := json.Marshal(eventWebhook(e))
		require.NoError(t, err)
		assert.JSONEq(t, `{"type":"`+kind+`","timestamp":"2020-01-02T03:04:05.006Z","data":{"order_id":"o1","reference":"invoice-7",`+want.data+`}}`, string(body))
		assert.Equal(t, want.id, eventWebhook(e).id(), "shops store the ids")

		e.Sequence, e.OccurredAt, e.AmountRefunded = 99, time.Now(), 1999
		assert.Equal(t, want.id, eventWebhook(e).id(), "a restored ledger publishes %s again", kind)
	}
}

func TestAPaidOrdersWebhookSaysWhatWasCaptured(t *testing.T) {
	t.Parallel()
	for written, want := range map[int64]string{1500: `"amount_captured":1500`, 0: `"amount_captured":1999`} { // an older writer gives 0
		body, err := json.Marshal(resultWebhook(schemas.PaymentCompleted{Status: schemas.StatusPaid, Amount: 1999, AmountCaptured: written}))
		require.NoError(t, err)
		assert.Contains(t, string(body), `"amount":1999`)
		assert.Contains(t, string(body), want)
	}
}
