package audit_test

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"example.com/payonce/internal/httpserve"
	"example.com/payonce/schemas"
)

// These two lists let a test plant what the real services never would. The
// tests in e2e run the audit against the real ones.

type apiOrder struct {
	ID        string    `json:"id"`
	Amount    int64     `json:"amount"`
	Currency  string    `json:"currency"`
	Status    string    `json:"status"`
	CreatedAt time.Time `json:"created_at"`

	Reference   string `json:"reference"`
	ProviderRef string `json:"provider_ref"`

	NotBefore      *time.Time    `json:"not_before"`
	Phase          schemas.Phase `json:"phase"`
	FailureCode    string        `json:"failure_code"`
	AmountCaptured int64         `json:"amount_captured"`
	AmountRefunded int64         `json:"amount_refunded"`
}

type orderList struct {
	away   atomic.Bool
	mu     sync.Mutex
	orders []apiOrder // by id
}

func (l *orderList) put(o apiOrder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i, found := slices.BinarySearchFunc(l.orders, o, func(a, b apiOrder) int { return strings.Compare(a.ID, b.ID) })
	if !found {
		l.orders = slices.Insert(l.orders, i, o)
	}
	l.orders[i] = o
}

func (l *orderList) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if l.away.Load() {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if id, one := strings.CutPrefix(r.URL.Path, "/v1/orders/"); one {
		if i := slices.IndexFunc(l.orders, func(o apiOrder) bool { return o.ID == id }); i >= 0 {
			httpserve.WriteJSON(w, http.StatusOK, l.orders[i])
		} else {
			w.WriteHeader(http.StatusNotFound)
		}
		return
	}
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	from, _ := time.Parse(time.RFC3339, r.FormValue("created_from"))
	items, next := []apiOrder{}, (*string)(nil)
	for _, o := range l.orders {
		if o.ID <= r.FormValue("after") || o.CreatedAt.Before(from) {
			continue
		}
		if len(items) == limit {
			next = &items[limit-1].ID
			break
		}
		items = append(items, o)
	}
	httpserve.WriteJSON(w, http.StatusOK, map[string]any{"items": items, "next": next})
}

type intent struct {
	ID       string            `json:"id"`
	Status   string            `json:"status"`
	Amount   int64             `json:"amount"`
	Received int64             `json:"amount_received"`
	Currency string            `json:"currency"`
	Created  int64             `json:"created"`
	Metadata map[string]string `json:"metadata"`

	MethodTypes []string `json:"payment_method_types"`
}

type refund struct {
	ID       string            `json:"id"`
	Status   string            `json:"status"`
	Intent   string            `json:"payment_intent"`
	Amount   int64             `json:"amount"`
	Currency string            `json:"currency"`
	Created  int64             `json:"created"`
	Metadata map[string]string `json:"metadata"`
}

// intentList speaks Stripe's API, and the audit reads it through the Stripe adapter.
type intentList struct {
	away    atomic.Bool
	mu      sync.Mutex
	intents []*intent // oldest first
	refunds []*refund
}

func metadata(orderID, deployment string) map[string]string {
	if deployment == "" {
		return map[string]string{"order_id": orderID}
	}
	return map[string]string{"order_id": orderID, "deployment": deployment}
}

func (l *intentList) create(orderID, currency string, age time.Duration) *intent {
	return l.add(&intent{
		Status: "requires_confirmation", Currency: strings.ToLower(currency),
		Created: time.Now().Add(-age).Unix(), Metadata: metadata(orderID, deployment),
	})
}

func (l *intentList) add(in *intent) *intent {
	l.mu.Lock()
	defer l.mu.Unlock()
	in.ID = fmt.Sprintf("pi_%d", len(l.intents))
	l.intents = append(l.intents, in)
	slices.SortStableFunc(l.intents, func(a, b *intent) int { return cmp.Compare(a.Created, b.Created) })
	return in
}

func (l *intentList) charge(in *intent, amount int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	in.Status, in.Amount, in.Received = "succeeded", amount, amount
}

// refund gives back some of an order's charge. Without a refundID, it is made by hand.
func (l *intentList) refund(orderID, refundID string, amount int64) *refund {
	l.mu.Lock()
	defer l.mu.Unlock()
	in := l.intents[slices.IndexFunc(l.intents, func(in *intent) bool { return in.Metadata["order_id"] == orderID })]
	return l.addRefund(in, orderID, refundID, amount)
}

func (l *intentList) addRefund(in *intent, orderID, refundID string, amount int64) *refund {
	made := &refund{ID: fmt.Sprintf("re_%d", len(l.refunds)), Status: "succeeded", Intent: in.ID, Amount: amount, Currency: in.Currency, Created: time.Now().Unix()}
	if refundID != "" {
		made.Metadata = map[string]string{"refund_id": refundID, "order_id": orderID, "deployment": deployment}
	}
	l.refunds = append(l.refunds, made)
	return made
}

// listRefunds has pages of two, so that every test turns some.
func (l *intentList) listRefunds(w http.ResponseWriter, intentID string, from int64, after string) {
	data := []*refund{}
	for _, made := range slices.Backward(l.refunds) {
		if after == "" && made.Created >= from && (intentID == "" || made.Intent == intentID) {
			data = append(data, made)
		}
		if made.ID == after {
			after = ""
		}
	}
	httpserve.WriteJSON(w, http.StatusOK, map[string]any{"object": "list", "data": data[:min(2, len(data))], "has_more": len(data) > 2})
}

func (l *intentList) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if l.away.Load() || r.Header.Get("Authorization") != "Bearer "+providerKey {
		http.Error(w, "Invalid API key: "+providerKey, http.StatusUnauthorized)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if id, one := strings.CutPrefix(r.URL.Path, "/v1/payment_intents/"); one {
		l.retrieve(w, id)
		return
	}
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(r.FormValue(name), 10, 64)
		return n
	}
	from, to, limit, after := number("created[gte]"), number("created[lt]"), int(number("limit")), r.FormValue("starting_after")
	if r.URL.Path == "/v1/refunds" {
		l.listRefunds(w, r.FormValue("payment_intent"), from, after)
		return
	}
	data := []*intent{}
	for _, in := range slices.Backward(l.intents) {
		if after == "" && in.Created >= from && (to == 0 || in.Created < to) {
			data = append(data, in)
		}
		if in.ID == after {
			after = ""
		}
	}
	httpserve.WriteJSON(w, http.StatusOK, map[string]any{"object": "list", "data": data[:min(limit, len(data))], "has_more": len(data) > limit})
}

func (l *intentList) retrieve(w http.ResponseWriter, id string) {
	if i := slices.IndexFunc(l.intents, func(in *intent) bool { return in.ID == id }); i >= 0 {
		httpserve.WriteJSON(w, http.StatusOK, l.intents[i])
		return
	}
	httpserve.WriteJSON(w, http.StatusNotFound, map[string]any{"error": map[string]string{"type": "invalid_request_error", "code": "resource_missing"}})
}
