package mockprovider

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// A customer is someone to whom cards can be saved. It never changes.
type customer struct {
	identity

	Created     int64  `json:"created"`
	Name        string `json:"name,omitempty"`
	Email       string `json:"email,omitempty"`
	Description string `json:"description,omitempty"`
	Metadata    string `json:"metadata,omitempty"` // as JSON members
}

func parseNewCustomer(form url.Values, _ string) (operation, *apiError) {
	c := &customer{Name: form.Get("name"), Email: form.Get("email"), Description: form.Get("description")}
	for _, param := range []string{"name", "email", "description"} {
		if !fits(form.Get(param), maxDescription) {
			return operation{}, badRequest("", param, param+" is UTF-8, with 1,000 characters at most.")
		}
	}
	var e *apiError
	c.Metadata, e = parseMetadata(form, slices.Sorted(maps.Keys(form)), "")
	return operation{change: func(st *store) (record, answer, *apiError) {
		c.identity, c.Created = newIdentity(len(st.customers)), time.Now().Unix()
		r := record{Customer: c}
		var e *apiError
		if name := form.Get("payment_method"); name != "" {
			r.Card, e = st.attached(name, c.id("cus_"), http.StatusBadRequest)
		}
		return r, answer{Verdict: customerShown, Index: c.Index}, e
	}}, e
}

// checkCustomer refuses a customer parameter that names nobody. The caller holds st.mu.
func (st *store) checkCustomer(id string) *apiError {
	if lookUp(st.customers, id, "cus_") == nil {
		return noSuch(http.StatusBadRequest, "customer", "customer", id)
	}
	return nil
}

func (st *store) allCustomers() []*customer {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.customers
}

func (s *Service) retrieveCustomer(re *reply, r *http.Request, _ *faults) *apiError {
	c := lookUp(s.store.allCustomers(), r.PathValue("id"), "cus_")
	if c == nil {
		return noSuch(http.StatusNotFound, "id", "customer", r.PathValue("id"))
	}
	re.body = appendCustomer(re.body, c)
	return nil
}

func appendCustomer(b []byte, c *customer) []byte {
	b = c.appendID(b, `{"id":"cus_`)
	b = strconv.AppendInt(append(b, `","object":"customer","created":`...), c.Created, 10)
	b = appendNullable(b, "description", c.Description)
	b = appendNullable(b, "email", c.Email)
	b = appendNullable(b, "name", c.Name)
	return append(append(append(b, `,"livemode":false,"metadata":{`...), c.Metadata...), "}}"...)
}
