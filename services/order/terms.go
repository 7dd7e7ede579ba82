package order

import (
	"cmp"
	"fmt"
	"time"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/provider"
)

const maxScheduleDays = 90

// terms returns how the order is paid as events have it, with "" for each default.
func (c content) terms() provider.Terms {
	terms, _, _ := c.checkTerms() // they were checked before they were stored
	return terms
}

func (c content) checkTerms() (_ provider.Terms, field string, err error) {
	return provider.Terms{
		PaymentMethodType: c.PaymentMethodType, Mandate: c.Mandate, CaptureMethod: c.CaptureMethod, ReturnURL: c.ReturnURL,
	}.Normalize()
}

// setTerms spells the defaults out, as the API shows them.
func (c *content) setTerms(t provider.Terms) {
	c.PaymentMethodType, c.CaptureMethod = cmp.Or(t.PaymentMethodType, "card"), cmp.Or(t.CaptureMethod, "automatic")
	c.Mandate, c.ReturnURL = t.Mandate, t.ReturnURL
}

// normalizeTerms checks how and when the order is to be paid.
func (c *content) normalizeTerms(rules ProviderRules) *httpserve.Problem {
	terms, field, err := c.checkTerms()
	if err != nil {
		return unprocessable(field, field+" "+err.Error())
	}
	if terms.CaptureMethod == provider.CaptureManual && !rules.Captures {
		return unprocessable("capture_method", "capture_method must be automatic: this payment provider's adapter cannot capture later")
	}
	c.setTerms(terms)

	if c.NotBefore == nil {
		return nil
	}
	notBefore := time.Time(*c.NotBefore)
	if time.Until(notBefore) > maxScheduleDays*24*time.Hour {
		return unprocessable("not_before", fmt.Sprintf("not_before must be at most %d days ahead", maxScheduleDays))
	}
	// A time that has passed is kept too, so that the request still matches when it is sent again.
	c.NotBefore = timestampAt(ceilMillis(notBefore))
	return nil
}
