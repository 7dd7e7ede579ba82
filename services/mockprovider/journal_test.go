package mockprovider

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"
)

// killed returns a copy of a running provider's folder, which is all that
// kill -9 would leave, with tail added to the journal.
func killed(t *testing.T, cfg Config, tail string) Config {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(cfg.Data, journalName))
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, journalName), append(content, tail...), 0o600))
	return Config{Data: dir}
}

func TestWhatWasAnsweredSurvivesAKill(t *testing.T) {
	t.Parallel()
	cfg := Config{Data: t.TempDir()}
	m := start(t, cfg)
	_, err := m.post(order(visa, "expired"))
	require.NoError(t, err)
	m.set(`{"key_ttl_s":0}`)
	m.set(`{"slow_ms":600000}`)

	var callers sync.WaitGroup
	for i := range 30 {
		callers.Go(func() {
			params := order(visa, strconv.Itoa(i))
			params.Confirm = stripe.Bool(true)
			_, err := m.post(params)
			assert.NoError(t, err)
		})
	}
	callers.Wait()
	flaky, cancelled, slow := m.create("pm_mock_flaky_1"), m.create(visa), m.create("pm_mock_slow")
	_, err = m.confirm(flaky, "", "declined")
	require.Error(t, err)
	_, err = m.cancel(cancelled)
	require.NoError(t, err)
	callers.Go(func() { _, _ = m.confirm(slow, "", "") })
	m.await(slow, stripe.PaymentIntentStatusProcessing)

	cfg = killed(t, cfg, `{"create":{"ind`)
	m.stop()
	callers.Wait()
	m = start(t, cfg)
	assert.Len(t, m.charges(), 31, "the slow charge landed meanwhile")
	assert.Equal(t, stripe.PaymentIntentStatusCanceled, m.get(cancelled).Status)
	_, err = m.confirm(flaky, "", "declined")
	assert.True(t, replayed(refusal(t, err, 402, stripe.ErrorCodeProcessingError).LastResponse))
	_, err = m.confirm(flaky, "pm_mock_flaky_1", "")
	require.NoError(t, err)
	in, err := m.post(order(visa, "expired"))
	require.NoError(t, err)
	assert.False(t, replayed(in.LastResponse))

	assert.Equal(t, m.charges(), start(t, killed(t, cfg, "")).charges(), "the torn line did not spoil those after it")
}

func TestWaitsRefundsAndDisputesSurviveAKill(t *testing.T) {
	t.Parallel()
	cfg := Config{Data: t.TempDir()}
	m := start(t, cfg)
	m.set(held)
	hold, expiring, waiting := m.pay(visa, manual), m.pay(visa, manual), m.pay(challenged, present)
	debit, disputed, returned := m.pay("pm_mock_debit", sepa), m.pay("pm_card_createDispute", ""), m.pay("pm_card_refundFail", "")
	_, err := m.capture(hold.ID, "", "amount_to_capture=1000")
	require.NoError(t, err)
	first, err := m.refund(hold.ID, "k", "&amount=600&metadata[refund_id]=rf_1")
	require.NoError(t, err)
	_, err = m.refund(returned.ID, "", "")
	require.NoError(t, err)
	require.NoError(t, m.submit(m.dispute(disputed.ID).ID, "receipt"))

	cfg = killed(t, cfg, "")
	shop := listen(t, nil)
	cfg.WebhookURL, cfg.WebhookSecret = shop.url, webhookSecret
	old := m.url
	m = start(t, cfg)
	m.service.SetPublicURL(m.url)
	m.set(`{"debit_ms":0,"hold_ms":1,"refund_fail_ms":0}`)
	shop.expect("payment_intent.succeeded succeeded", "payment_intent.canceled canceled", "refund.updated failed", "refund.failed failed")
	assert.Equal(t, stripe.PaymentIntentStatusSucceeded, m.get(debit.ID).Status)
	assert.Equal(t, stripe.PaymentIntentStatusCanceled, m.get(expiring.ID).Status)
	assert.EqualValues(t, 1000, m.get(hold.ID).AmountReceived)
	assert.Equal(t, stripe.DisputeStatusUnderReview, m.dispute(disputed.ID).Status)

	again, err := m.refund(hold.ID, "k", "&amount=600&metadata[refund_id]=rf_1")
	require.NoError(t, err)
	assert.Equal(t, first.LastResponse.RawJSON, again.LastResponse.RawJSON)
	_, err = m.refund(hold.ID, "", "&amount=401")
	refusal(t, err, 400, "")

	moved := m.get(waiting.ID)
	assert.Equal(t, strings.Replace(waiting.NextAction.RedirectToURL.URL, old, m.url, 1), moved.NextAction.RedirectToURL.URL)
	status, _ := m.press(moved, "pass")
	assert.Equal(t, 303, status)

	next := start(t, killed(t, cfg, ""))
	next.set(`{"debit_ms":0,"hold_ms":1,"refund_fail_ms":0}`)
	assert.Equal(t, m.charges(), next.charges(), "a wait that has ended does not end again")
	assert.Equal(t, m.refunded(), next.refunded())
}

// The numbers in these lines are on people's disks.
func TestVersion1JournalIsRead(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, journalName), []byte(`{"journal":"payonce mock provider","version":1}
{"create":{"index":0,"amount":500,"nonce":1,"created":9,"currency":"jpy","order_id":"o"},"update":{"state":{"status":1,"method":8},"index":0}}
{"update":{"state":{"status":3,"method":8},"index":0}}
`), 0o600))
	m := start(t, Config{Data: dir})
	assert.Equal(t, []map[string]any{{"order_id": "o", "amount": 500.0, "currency": "jpy"}}, m.charges())
	in := m.get("pi_000000000000000100000000")
	assert.Equal(t, "pm_mock_lost_reply", in.PaymentMethod.ID)
	assert.Equal(t, []string{"card"}, in.PaymentMethodTypes)
	assert.Equal(t, []string{in.ID}, m.search(`metadata['order_id']:'o'`))
	refund, err := m.refund(in.ID, "", "")
	require.NoError(t, err)
	assert.EqualValues(t, 500, refund.Amount)
}

func TestAccountLastsAsLongAsItsJournal(t *testing.T) {
	t.Parallel()
	accountOf := func(cfg Config) string {
		account, err := start(t, cfg).stripe.V1Accounts.Retrieve(t.Context(), nil)
		require.NoError(t, err)
		return account.ID
	}
	cfg := Config{Data: t.TempDir()}
	first := accountOf(cfg)
	assert.Regexp(t, `^acct_\w+$`, first)
	assert.Equal(t, first, accountOf(killed(t, cfg, "")))
	assert.NotEqual(t, first, accountOf(Config{Data: t.TempDir()}))
}

func TestUnusableJournalIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	for content, want := range map[string]string{
		`{"journal":"payonce mock provider","version":2}` + "\n":             "not a version 1 journal",
		journalHeader + `{"refund":{"index":0,"intent":{"index":0}}}` + "\n": "line 2 is damaged",
		journalHeader + `{"detail":{"index":0,"intent":0}}` + "\n":           "line 2 is damaged",
		"someone's notes":                               "not a version 1 journal",
		journalHeader + "nonsense\n{}\n":                "line 2 is damaged",
		journalHeader + `{"update":{"index":3}}` + "\n": "line 2 is damaged",
	} {
		path := filepath.Join(t.TempDir(), journalName)
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := New(t.Context(), Config{Data: filepath.Dir(path)}, Deps{})
		require.ErrorContains(t, err, want)
		after, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, content, string(after))
	}
}

func TestNothingIsAcknowledgedOnceTheJournalFails(t *testing.T) {
	t.Parallel()
	m := start(t, Config{Data: t.TempDir()})
	id := m.create(visa)
	require.NoError(t, m.service.store.journal.file.Close())
	_, err := m.confirm(id, visa, "")
	refusal(t, err, 503, "")
	for _, path := range []string{"/v1/payment_intents/" + id, "/mock/charges", "/readyz"} {
		status, _ := m.raw("GET", path, "sk_test_any", "")
		assert.Equal(t, 503, status, path)
	}
}
