package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85/webhook"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
)

// It takes the steps of docs/secrets.md. At each one the files change under the running
// processes, and those go on serving beside the new ones, as in a rolling restart.
func TestKeysAreChangedWithNoRefusedRequest(t *testing.T) {
	t.Parallel()
	p, folder := rig.Prepare(t), t.TempDir()
	const oldKey, newKey = `old,"key";=\`, "new-key"

	type replica struct{ order, payment *rig.Process }
	// start takes the first key, and perhaps a second. Each kind of secret is its name followed by that key.
	start := func(keys ...string) replica {
		flags := map[string][]string{}
		for i, key := range keys {
			for name, service := range map[string]string{"api-key": "order", "admin-key": "order", "provider-webhook-secret": "payment"} {
				flag := []string{"", "second-"}[i] + name
				require.NoError(t, os.WriteFile(filepath.Join(folder, flag), []byte(name+key+"\n"), 0o600))
				flags[service] = append(flags[service], "--"+flag+"-file="+filepath.Join(folder, flag))
			}
		}
		return replica{p.Exec(append([]string{"order"}, flags["order"]...)...), p.Exec(append([]string{"payment"}, flags["payment"]...)...)}
	}
	send := func(r replica, key string) (statuses []int) {
		for _, name := range []string{"api-key", "admin-key"} {
			answer, err := rig.NewOrder(check.Healthy).Post(r.order.URL(), "Authorization: Bearer "+name+key)
			require.NoError(t, err)
			statuses = append(statuses, answer.Status)
		}
		event := webhook.GenerateTestSignedPayload(&webhook.UnsignedPayload{Payload: []byte(`{"type":"customer.created"}`), Secret: "provider-webhook-secret" + key})
		return append(statuses, rig.Call(t, http.MethodPost, r.payment.URL()+"/v1/provider/webhooks", string(event.Payload), "Stripe-Signature: "+event.Header).Status)
	}
	accepted := []int{http.StatusAccepted, http.StatusAccepted, http.StatusOK}
	refused := []int{http.StatusUnauthorized, http.StatusUnauthorized, http.StatusBadRequest}

	running := start(oldKey)
	assert.Equal(t, refused, send(running, newKey))
	for i, step := range []struct{ configured, sent []string }{
		{configured: []string{oldKey, newKey}, sent: []string{oldKey}},
		{configured: []string{newKey, oldKey}, sent: []string{oldKey, newKey}},
		{configured: []string{newKey}, sent: []string{newKey}},
	} {
		next := start(step.configured...)
		for _, key := range step.sent {
			assert.Equal(t, accepted, send(next, key), "step %d, a new process, %s", i+1, key)
			assert.Equal(t, accepted, send(running, key), "step %d, an old process, %s", i+1, key)
		}
		running.order.Kill()
		running.payment.Kill()
		running = next
	}
	assert.Equal(t, refused, send(running, oldKey))
}
