package mockprovider

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// A card is a PaymentMethod that a caller has made. Unlike the token that gave it
// its fate, it keeps Stripe's rules. A change replaces it with a new value.
type card struct {
	identity

	Created  int64  `json:"created"`
	Fate     method `json:"fate"`
	Metadata string `json:"metadata,omitempty"` // as JSON members
	// Customer is set once and outlasts a detach, so that a key can replay the answer to the attach.
	Customer string `json:"customer,omitempty"`
	// UsedUp is set by a detach, and by a confirm while the card is not saved.
	UsedUp bool `json:"used_up,omitempty"`
}

func (c *card) saved() bool { return c.Customer != "" && !c.UsedUp }

func (c *card) usedUp() *card {
	changed := *c
	changed.UsedUp = true
	return &changed
}

// checkUse says why the card cannot pay an intent of this customer, which may be "".
func (c *card) checkUse(customer string) *apiError {
	switch {
	case c.UsedUp:
		return errUsedUp
	case c.Customer == "" || c.Customer == customer:
		return nil
	case customer == "":
		return badRequest("parameter_missing", "payment_method", fmt.Sprintf("The `payment_method` parameter supplied %s belongs to "+
			"the Customer %s. Please include the Customer in the `customer` parameter on the PaymentIntent.", c.id("pm_"), c.Customer))
	}
	return badRequest("", "payment_method", fmt.Sprintf("The PaymentMethod %s does not belong to the Customer you supplied %s. "+
		"Please use this PaymentMethod with the Customer that it belongs to instead.", c.id("pm_"), customer))
}

func (c *card) answer() answer {
	if c.saved() {
		return answer{Verdict: savedCardShown, Index: c.Index}
	}
	return answer{Verdict: cardShown, Index: c.Index}
}

func parseNewCard(form url.Values, _ string) (operation, *apiError) {
	token := form.Get("card[token]")
	fate, known := methodNamed(token)
	switch {
	case form.Get("type") == "":
		return operation{}, missing("type")
	case form.Get("type") != "card":
		return operation{}, badRequest("", "type", "The mock makes payment methods of type card only.")
	case token == "":
		return operation{}, missing("card[token]")
	case !known:
		return operation{}, noSuch(http.StatusBadRequest, "card[token]", "token", token)
	}
	metadata, e := parseMetadata(form, slices.Sorted(maps.Keys(form)), "")
	return operation{change: func(st *store) (record, answer, *apiError) {
		c := st.newCard(fate)
		c.Metadata = metadata
		return record{Card: c}, c.answer(), nil
	}}, e
}

func parseAttach(form url.Values, id string) (operation, *apiError) {
	customer := form.Get("customer")
	if customer == "" {
		return operation{}, missing("customer")
	}
	return operation{change: func(st *store) (record, answer, *apiError) {
		if e := st.checkCustomer(customer); e != nil {
			return record{}, answer{}, e
		}
		c, e := st.attached(id, customer, http.StatusNotFound)
		if e != nil {
			return record{}, answer{}, e
		}
		return record{Card: c}, c.answer(), nil
	}}, nil
}

func parseDetach(_ url.Values, id string) (operation, *apiError) {
	return operation{change: func(st *store) (record, answer, *apiError) {
		c := lookUp(st.cards, id, "pm_")
		switch {
		case c == nil:
			return record{}, answer{}, noSuchMethod(http.StatusNotFound, id)
		case !c.saved():
			return record{}, answer{}, badRequest("", "", "The payment method is not attached to a customer, so it cannot be detached.")
		}
		c = c.usedUp()
		return record{Card: c}, c.answer(), nil
	}}, nil
}

// newCard returns the card that comes next. The caller holds st.mu.
func (st *store) newCard(fate method) *card {
	return &card{identity: newIdentity(len(st.cards)), Created: time.Now().Unix(), Fate: fate}
}

// attached returns a card as it is once saved to the customer. As at Stripe,
// attaching a token makes a new card. The caller holds st.mu.
func (st *store) attached(id, customer string, statusIfUnknown int) (*card, *apiError) {
	c := lookUp(st.cards, id, "pm_")
	if fate, token := methodNamed(id); token {
		c = st.newCard(fate)
	}
	switch {
	case c == nil:
		return nil, noSuchMethod(statusIfUnknown, id)
	case c.UsedUp:
		return nil, errUsedUp
	case c.saved() && c.Customer != customer:
		return nil, badRequest("", "", "The payment method has already been attached to a customer.")
	}
	changed := *c
	changed.Customer = customer
	return &changed, nil
}

func (st *store) cardAt(index uint32) *card {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.cards[index]
}

func (st *store) findCard(id string) *card {
	st.mu.Lock()
	defer st.mu.Unlock()
	return lookUp(st.cards, id, "pm_")
}

// methodID is how an intent in this state names its payment method.
func (st *store) methodID(s state) string {
	if s.Card == 0 {
		return fates[s.Method].name
	}
	return st.cardAt(s.Card - 1).id("pm_")
}

func (s *Service) retrieveCard(re *reply, r *http.Request, _ *faults) *apiError {
	c := s.store.findCard(r.PathValue("id"))
	if c == nil {
		return noSuchMethod(http.StatusNotFound, r.PathValue("id"))
	}
	re.body = appendCard(re.body, c, c.saved())
	return nil
}

func appendCard(b []byte, c *card, saved bool) []byte {
	b = c.appendID(b, `{"id":"pm_`)
	b = strconv.AppendInt(append(b, `","object":"payment_method","created":`...), c.Created, 10)
	customer := ""
	if saved {
		customer = c.Customer
	}
	b = appendNullable(b, "customer", customer)
	if fates[c.Fate].debit {
		b = append(b, `,"type":"sepa_debit","sepa_debit":{"last4":"3201"}`...)
	} else {
		b = append(b, `,"type":"card","card":{"brand":"visa","last4":"4242"}`...)
	}
	b = append(b, `,"livemode":false,"metadata":{`...)
	return append(append(b, c.Metadata...), "}}"...)
}
