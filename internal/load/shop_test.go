package load

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"example.com/payonce/provider/stripe"
)

// shop stands in for the whole system behind HTTP, so that a test can make it
// break its promises.
type shop struct {
	// intercept may answer a POST itself; spoil may change what an order leads to.
	intercept func(w http.ResponseWriter, r *http.Request) bool
	spoil     func(o *shopOrder)
	pageSize  int // 0 lists everything at once

	mu     sync.Mutex
	orders []*shopOrder
	byKey  map[string]*shopOrder
}

type shopOrder struct {
	apiOrder
	Amount   int64  `json:"amount"`
	Currency string `json:"currency"`
	Method   string `json:"payment_method"`

	charges        []apiCharge
	letter, hidden bool
}

func (s *shop) start(t *testing.T) Config {
	s.byKey = map[string]*shopOrder{}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/orders", func(w http.ResponseWriter, r *http.Request) {
		if s.intercept == nil || !s.intercept(w, r) {
			o := s.place(t, r)
			w.WriteHeader(http.StatusAccepted)
			_ = json.NewEncoder(w).Encode(apiOrder{ID: o.ID, Status: "pending", CreatedAt: o.CreatedAt})
		}
	})
	mux.HandleFunc("GET /v1/orders", guarded("api", func(w http.ResponseWriter, r *http.Request) {
		status := r.FormValue("status")
		from, err := time.Parse(time.RFC3339, r.FormValue("created_from"))
		assert.NoError(t, err)
		s.page(w, r, func(o *shopOrder) (any, bool) {
			return o, !o.hidden && !o.CreatedAt.Before(from) && (status == "" || status == o.Status)
		})
	}))
	mux.HandleFunc("GET /v1/dead-letters", guarded("admin", func(w http.ResponseWriter, r *http.Request) {
		s.page(w, r, func(o *shopOrder) (any, bool) { return apiDeadLetter{o.ID}, o.letter })
	}))
	mux.HandleFunc("GET /provider/mock/charges", func(w http.ResponseWriter, _ *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		charges := []apiCharge{{"someone-else", 1, "usd"}, {"someone-else", 1, "usd"}}
		for _, o := range s.orders {
			charges = append(charges, o.charges...)
		}
		_ = json.NewEncoder(w).Encode(charges)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return Config{URL: server.URL + "/", APIKey: "api", AdminKey: "admin", Concurrency: 4, ChargeToISO: stripe.ToISO, pollInterval: 5 * time.Millisecond}
}

func guarded(key string, h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+key {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		h(w, r)
	}
}

func (s *shop) place(t *testing.T, r *http.Request) *shopOrder {
	o := new(shopOrder)
	assert.NoError(t, json.NewDecoder(r.Body).Decode(o))
	s.mu.Lock()
	defer s.mu.Unlock()
	key := r.Header.Get("Idempotency-Key")
	if first := s.byKey[key]; first != nil {
		return first
	}
	o.ID, o.CreatedAt = fmt.Sprint("order-", len(s.orders)), time.Now()
	switch {
	case o.Method == "pm_mock_broken":
		o.Status, o.letter = "pending", true
	case strings.HasPrefix(o.Method, "pm_card_") && o.Method != "pm_card_visa":
		o.Status = "failed"
	default:
		o.Status, o.CompletedAt = "paid", time.Now()
		o.charges = []apiCharge{{o.ID, o.Amount, strings.ToLower(o.Currency)}}
		if o.Currency == "ISK" {
			o.charges[0].Amount *= 100
		}
	}
	if s.spoil != nil {
		s.spoil(o)
	}
	s.orders, s.byKey[key] = append(s.orders, o), o
	return o
}

func (s *shop) page(w http.ResponseWriter, r *http.Request, pick func(*shopOrder) (any, bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var items []any
	var next *string
	after, _ := strconv.Atoi(r.FormValue("after"))
	for i := after; i < len(s.orders) && next == nil; i++ {
		if item, ok := pick(s.orders[i]); ok {
			if items = append(items, item); len(items) == s.pageSize {
				next = new(strconv.Itoa(i + 1))
			}
		}
	}
	_ = json.NewEncoder(w).Encode(map[string]any{"items": items, "next": next})
}

func (s *shop) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.orders)
}
