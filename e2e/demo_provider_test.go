package e2e

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

func TestTheDemoServesTheMocksChallengeAndTakesItsWebhooks(t *testing.T) {
	t.Parallel()
	const form = "Content-Type: application/x-www-form-urlencoded"
	demo := rig.Exec(t, demoSettings(t), "demo", "--rate=0", "--admin-key=demo-admin-key").AwaitReady()
	intent := rig.Call(t, http.MethodPost, demo.URL()+"/provider/v1/payment_intents",
		"amount=1999&currency=usd&confirm=true&payment_method=pm_card_authenticationRequired&return_url="+url.QueryEscape(demo.URL()+"/healthz"),
		form, "Authorization: Bearer demo-admin-key")
	page := regexp.MustCompile(regexp.QuoteMeta(demo.URL()) + `/provider/mock/authenticate/\w+`).FindString(intent.Body)
	require.NotEmpty(t, page, intent.Body)

	require.Contains(t, rig.Call(t, http.MethodGet, page, "").Body, "<button", "the customer has no key")
	require.Equal(t, http.StatusOK, rig.Call(t, http.MethodPost, page, "outcome=pass", form, "Sec-Fetch-Site: same-origin").Status)
	testenv.Eventually(t, "the events of the challenge and of the charge to be accepted", func() bool {
		return strings.Contains(rig.Call(t, http.MethodGet, demo.URL()+"/metrics", "").Body, `payonce_provider_webhooks_total{result="accepted"} 2`)
	})
	demo.Stop()
}
