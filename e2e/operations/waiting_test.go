package operations

import (
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/internal/rig"
	"example.com/payonce/internal/testenv"
)

func TestTheCustomerAuthenticates(t *testing.T) {
	t.Parallel()
	parallel(t, "and passes, and the page's address is kept nowhere", func(t *testing.T, p *rig.Pipeline) {
		o := p.PlaceWith(check.Authentication, rig.CustomerPresent)
		page := p.NextAction(o)
		require.Empty(t, p.Charges()[o.ID])
		secrets := []string{path.Base(page), intentOf(t, p, o) + "_secret"}
		requireNoTrace(t, p, o, secrets)

		require.True(t, p.Authenticate(page, "pass"))
		p.RequirePaidOnce(o)
		require.Empty(t, p.State(o).Phase)
		require.Equal(t, http.StatusConflict, rig.Call(t, http.MethodGet, p.Payment.URL()+"/v1/payments/"+o.ID+"/next-action", "").Status)
		requireNoTrace(t, p, o, secrets)
	})

	parallel(t, "and fails", func(t *testing.T, p *rig.Pipeline) {
		o := p.PlaceWith(check.Authentication, rig.CustomerPresent)
		require.True(t, p.Authenticate(p.NextAction(o), "fail"))
		requireFailed(t, p, o, "payment_intent_authentication_failure")
		require.Len(t, p.Provider.Calls(rig.Confirm, o), 1)
	})

	parallel(t, "after the shop has cancelled", func(t *testing.T, p *rig.Pipeline) {
		o := p.PlaceWith(check.Authentication, rig.CustomerPresent)
		page := p.NextAction(o)
		p.Cancel(o)
		requireFailed(t, p, o, canceled)
		require.False(t, p.Authenticate(page, "pass"))
	})
}

// requireNoTrace searches the logs, the topics and the database. Each must name the order, or the search proves nothing.
func requireNoTrace(t *testing.T, p *rig.Pipeline, o *rig.Order, secrets []string) {
	t.Helper()
	topics, err := p.Admin().ListTopics(t.Context())
	require.NoError(t, err)
	var records strings.Builder
	for _, topic := range topics.Names() {
		if strings.HasPrefix(topic, p.Kafka.Prefix) {
			for _, r := range testenv.ReadAll(t, p.Kafka, topic) {
				fmt.Fprintf(&records, "%s %s %s\n", r.Key, r.Value, r.Headers)
			}
		}
	}
	for where, text := range map[string]string{
		"the logs": p.Order.Output() + p.Payment.Output() + p.Retry.Output(), "the topics": records.String(), "the database": p.DatabaseText(),
	} {
		require.True(t, strings.Contains(text, o.ID), "the order is not in %s", where)
		for _, secret := range secrets {
			require.False(t, strings.Contains(text, secret), "%s is in %s", secret, where)
		}
	}
}

func TestTheCustomerAuthenticatesAsTheDeadlinePasses(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, "PAYONCE_ACTION_TIMEOUT=1s")
	place := func(terms rig.Terms) (*rig.Order, *rig.Trap) {
		o := rig.NewOrder(check.Authentication)
		trap := p.Trap(rig.Cancel, o)
		return p.SubmitWith(o, terms), trap
	}
	quick, quicksCancel := place(rig.CustomerPresent)
	slow, slowsCancel := place(rig.CustomerPresent)

	cancel := quicksCancel.Wait()
	require.True(t, p.Authenticate(p.NextAction(quick), "pass"))
	cancel.Pass()
	p.RequirePaidOnce(quick)
	require.Empty(t, p.State(quick).FailureCode)

	cancel, page := slowsCancel.Wait(), p.NextAction(slow)
	require.Equal(t, http.StatusOK, cancel.Deliver())
	require.False(t, p.Authenticate(page, "pass"))
	cancel.Drop()
	requireFailed(t, p, slow, "authentication_timeout")
	p.RequireNoDetours()
}

func TestDebitsWaitForTheBankWithNoRetryOrLetter(t *testing.T) {
	t.Parallel()
	p := rig.Start(t, rig.Webhooks)
	const bankTakesDays, bankAnswers = `{"debit_ms": 300000000}`, `{"debit_ms": 0}`
	p.Provider.SetFaults(bankTakesDays)
	good, bad, regretted := p.PlaceWith("pm_mock_debit", rig.Debit), p.PlaceWith("pm_mock_debit_fails", rig.Debit), p.PlaceWith("pm_mock_debit", rig.Debit)
	for _, o := range []*rig.Order{good, bad, regretted} {
		p.AwaitPhase(o, "processing")
	}
	p.AwaitConsumed(rig.Orders)
	cancelAndAwaitLedger(t, p, regretted) // too late: the bank has it

	t.Log("The wait outlives the processes.")
	p.Restart(func() {})
	p.Provider.SendWebhooksTo(p.Retry)
	require.Empty(t, p.Results())
	p.Provider.SetFaults(bankAnswers)
	p.RequirePaidOnce(good, regretted)
	requireFailed(t, p, bad, "payment_intent_payment_attempt_failed")
	require.Len(t, p.Provider.Calls(rig.Confirm), 3)

	t.Log("A debit's refund waits for the bank too.")
	p.Provider.SetFaults(bankTakesDays)
	id := p.Refund(good, "key", 500).ID
	testenv.Eventually(t, "the provider to take the refund", func() bool { return p.Refunds(good)[0].ProviderRef != "" })
	require.Equal(t, "pending", p.Refunds(good)[0].Status)
	require.Zero(t, p.State(good).AmountRefunded)
	p.Provider.SetFaults(bankAnswers)
	p.AwaitRefund(good, id, "succeeded")
	requireRefunded(t, p, good, 500)
	p.RequireNoDetours()
}

func TestADeadLettersPhaseComesAndGoes(t *testing.T) {
	t.Parallel()
	deadLetter := func(p *rig.Pipeline) *rig.Order {
		o := rig.NewOrder(check.Healthy)
		attempts := []*rig.Trap{p.Trap(rig.Confirm, o), p.Trap(rig.Confirm, o), p.Trap(rig.Confirm, o)}
		p.Submit(o)
		for _, attempt := range attempts {
			attempt.Wait().Reply(rig.RetryableDecline)
		}
		p.AwaitPhase(o, "dead_letter")
		return o
	}

	parallel(t, "with a replay", func(t *testing.T, p *rig.Pipeline) {
		o := deadLetter(p)
		require.Contains(t, rig.Call(t, http.MethodGet, p.Order.URL()+"/v1/orders?phase=dead_letter", "").Body, o.ID)
		trap := p.Trap(rig.Confirm, o)
		p.Replay(p.AwaitLetter(o))
		p.AwaitPhase(o, "")
		require.Equal(t, "pending", p.Status(o))
		trap.Wait().Pass()
		p.RequirePaidOnce(o)
		require.Equal(t, []string{"dead_letter", ""}, history(t, p, o))
	})

	parallel(t, "with the shop's cancel, which closes the letter", func(t *testing.T, p *rig.Pipeline) {
		o := deadLetter(p)
		p.AwaitLetter(o)
		p.Cancel(o)
		requireFailed(t, p, o, canceled)
		require.Empty(t, p.State(o).Phase)
		testenv.Eventually(t, "the letter to close", func() bool { return len(p.Letters("state=open&order_id="+o.ID)) == 0 })
	})
}
