package mockprovider

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"
)

func cardOf(fate string) *stripe.PaymentMethodCreateParams {
	return &stripe.PaymentMethodCreateParams{Type: new("card"), Card: &stripe.PaymentMethodCreateCardParams{Token: &fate}}
}

func (m *mock) card(fate string) string {
	m.t.Helper()
	c, err := m.stripe.V1PaymentMethods.Create(m.t.Context(), cardOf(fate))
	require.NoError(m.t, err)
	return c.ID
}

func (m *mock) attach(card, customer string) (*stripe.PaymentMethod, error) {
	return m.stripe.V1PaymentMethods.Attach(m.t.Context(), card, &stripe.PaymentMethodAttachParams{Customer: &customer})
}

func (m *mock) savedCard(fate string) (card, customer string) {
	m.t.Helper()
	customer = m.customer()
	c, err := m.attach(m.card(fate), customer)
	require.NoError(m.t, err)
	require.Equal(m.t, customer, c.Customer.ID)
	return c.ID, customer
}

func (m *mock) createFor(customer, method string) (*stripe.PaymentIntent, error) {
	params := order(method, "")
	params.Customer = &customer
	return m.post(params)
}

func requireUsedUp(t *testing.T, err error) {
	t.Helper()
	e := refusal(t, err, 400, "")
	require.Empty(t, e.Param)
	require.Contains(t, e.Msg, "It may not be used again")
}

func TestASavedCardPaysOnlyItsCustomersIntents(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	card, customer := m.savedCard("pm_mock_flaky_1")

	_, err := m.post(order(card, "k"))
	assert.Equal(t, "payment_method", refusal(t, err, 400, stripe.ErrorCodeParameterMissing).Param)
	_, err = m.confirm(m.create(visa), card, "k") // the refusal left the key unused
	assert.Equal(t, "payment_method", refusal(t, err, 400, stripe.ErrorCodeParameterMissing).Param)
	_, err = m.createFor(m.customer(), card)
	assert.Equal(t, "payment_method", refusal(t, err, 400, "").Param)
	_, err = m.createFor("cus_nobody", card)
	assert.Equal(t, "customer", refusal(t, err, 400, stripe.ErrorCodeResourceMissing).Param)
	_, err = m.attach(card, m.customer())
	refusal(t, err, 400, "")
	assert.Empty(t, m.charges())

	for range 2 {
		in, err := m.createFor(customer, card)
		require.NoError(t, err)
		_, err = m.confirm(in.ID, card, "")
		refusal(t, err, 402, stripe.ErrorCodeProcessingError)
		in, err = m.confirm(in.ID, card, "")
		require.NoError(t, err)
		assert.Equal(t, card, in.PaymentMethod.ID)
	}
	assert.Len(t, m.charges(), 2)

	detached, err := m.stripe.V1PaymentMethods.Detach(t.Context(), card, nil)
	require.NoError(t, err)
	assert.Nil(t, detached.Customer)
	_, err = m.createFor(customer, card)
	requireUsedUp(t, err)
	_, err = m.stripe.V1PaymentMethods.Detach(t.Context(), card, nil)
	refusal(t, err, 400, "")
}

func TestAConfirmUsesUpAnUnsavedCard(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	flaky := m.card("pm_mock_flaky_1")
	id := m.create(flaky)
	_, err := m.confirm(id, flaky, "")
	refusal(t, err, 402, stripe.ErrorCodeProcessingError)
	_, err = m.confirm(id, flaky, "")
	requireUsedUp(t, err)
	_, err = m.attach(flaky, m.customer())
	requireUsedUp(t, err)

	good := m.card(visa)
	first, err := m.post(order(good, "k"))
	require.NoError(t, err)
	second := m.create(good)
	_, err = m.confirm(first.ID, "", "")
	require.NoError(t, err)
	_, err = m.confirm(second, "", "")
	requireUsedUp(t, err)
	_, err = m.post(order(good, ""))
	requireUsedUp(t, err)
	assert.Len(t, m.charges(), 1)

	_, err = m.confirm(first.ID, good, "")
	refusal(t, err, 400, wrongState)
	again, err := m.post(order(good, "k"))
	require.NoError(t, err)
	assert.Equal(t, first.ID, again.ID, "the key still leads to its intent")
}

func TestTenDeclinesCancelAnIntentUnlessItsMethodIsAToken(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	const broken = "pm_mock_broken"
	card, customer := m.savedCard(broken)
	for method, want := range map[string]stripe.PaymentIntentStatus{card: "canceled", broken: "requires_payment_method"} {
		in, err := m.createFor(customer, method)
		require.NoError(t, err)
		for range 10 {
			_, err = m.confirm(in.ID, method, "")
			refusal(t, err, 402, stripe.ErrorCodeProcessingError)
		}
		in = m.get(in.ID)
		assert.Equal(t, want, in.Status)
		assert.Equal(t, stripe.ErrorCodeProcessingError, in.LastPaymentError.Code)
	}
}

func TestDeclinesCarryAdvice(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	for fate, want := range map[string]string{
		"pm_mock_funds_later": "try_again_later", "pm_mock_do_not_try_again": "do_not_try_again", "pm_card_authenticationRequired": "",
		"pm_card_visa_chargeDeclined": "do_not_try_again", "pm_card_chargeCustomerFail": "do_not_try_again",
	} {
		_, answer := m.raw("POST", "/v1/payment_intents/"+m.create(fate)+"/confirm", "sk_test_any", "")
		type advice struct {
			Code string `json:"advice_code"`
		}
		var body struct {
			Error struct {
				advice

				Intent struct {
					Last advice `json:"last_payment_error"`
				} `json:"payment_intent"`
			}
		}
		require.NoError(t, json.Unmarshal([]byte(answer), &body))
		assert.Equal(t, want, body.Error.Code, fate)
		assert.Equal(t, want, body.Error.Intent.Last.Code, fate)
	}
	m.set(`{"healed":true}`)
	_, err := m.confirm(m.create("pm_mock_funds_later"), "", "")
	require.NoError(t, err)
}

func TestCustomersCardsAndTheirKeysSurviveAKill(t *testing.T) {
	t.Parallel()
	cfg := Config{Data: t.TempDir()}
	m := start(t, cfg)
	newCustomer := &stripe.CustomerCreateParams{Email: new("a@example.com"), Metadata: map[string]string{"order_id": "o1"}}
	newCustomer.SetIdempotencyKey("customer")
	customer, err := m.stripe.V1Customers.Create(t.Context(), newCustomer)
	require.NoError(t, err)
	newCard := cardOf(visa)
	newCard.SetIdempotencyKey("card")
	card, err := m.stripe.V1PaymentMethods.Create(t.Context(), newCard)
	require.NoError(t, err)
	_, err = m.attach(card.ID, customer.ID)
	require.NoError(t, err)
	fromToken, err := m.attach(visa, customer.ID)
	require.NoError(t, err)
	used := m.card(visa)
	paid, err := m.confirm(m.create(used), "", "")
	require.NoError(t, err)

	m = start(t, killed(t, cfg, ""))
	read, err := m.stripe.V1Customers.Retrieve(t.Context(), customer.ID, nil)
	require.NoError(t, err)
	assert.Equal(t, "a@example.com", read.Email)
	assert.Equal(t, newCustomer.Metadata, read.Metadata)
	for _, id := range []string{card.ID, fromToken.ID} {
		saved, err := m.stripe.V1PaymentMethods.Retrieve(t.Context(), id, nil)
		require.NoError(t, err)
		assert.Equal(t, customer.ID, saved.Customer.ID)
	}
	assert.Equal(t, used, m.get(paid.ID).PaymentMethod.ID)
	_, err = m.post(order(used, ""))
	requireUsedUp(t, err)

	sameCustomer, err := m.stripe.V1Customers.Create(t.Context(), newCustomer)
	require.NoError(t, err)
	assert.Equal(t, customer.ID, sameCustomer.ID)
	sameCard, err := m.stripe.V1PaymentMethods.Create(t.Context(), newCard)
	require.NoError(t, err)
	assert.Equal(t, card.LastResponse.RawJSON, sameCard.LastResponse.RawJSON, "as it was before the attach")
}

func TestBadRequestsAboutCustomersAndCardsAreRefused(t *testing.T) {
	t.Parallel()
	m := start(t, Config{})
	card, elsewhere := m.card(visa), start(t, Config{}).card(visa)
	for _, c := range []struct {
		method, path, body string
		status             int
		want               string
	}{
		{"POST", "/v1/payment_methods", "card[token]=pm_card_visa", 400, "type is required"},
		{"POST", "/v1/payment_methods", "type=ideal", 400, "card only"},
		{"POST", "/v1/payment_methods", "type=card", 400, "card[token] is required"},
		{"POST", "/v1/payment_methods", "type=card&card[token]=" + card, 400, "No such token"},
		{"POST", "/v1/payment_methods/" + card + "/attach", "", 400, "customer is required"},
		{"POST", "/v1/payment_methods/" + card + "/attach", "customer=cus_1", 400, "No such customer"},
		{"POST", "/v1/payment_methods/" + elsewhere + "/attach", "customer=" + m.customer(), 404, "No such PaymentMethod"},
		{"POST", "/v1/payment_methods/" + elsewhere + "/detach", "", 404, "No such PaymentMethod"},
		{"POST", "/v1/payment_intents", "amount=50&currency=usd&payment_method=" + elsewhere, 400, "No such PaymentMethod"},
		{"POST", "/v1/customers", "payment_method=" + elsewhere, 400, "No such PaymentMethod"},
		{"POST", "/v1/customers", "name=%ff", 400, "name is UTF-8"},
		{"GET", "/v1/payment_methods/" + elsewhere, "", 404, "No such PaymentMethod"},
		{"GET", "/v1/customers/cus_1", "", 404, "No such customer"},
	} {
		status, answer := m.raw(c.method, c.path, "sk_test_any", c.body)
		assert.Equal(t, c.status, status, c.want)
		assert.Contains(t, answer, c.want)
	}
}
