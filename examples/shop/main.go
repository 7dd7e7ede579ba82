// Command shop is the other side of payonce: a checkout page that places orders, and a receiver of their webhooks.
// docs/webhooks.md has the commands that run it with the demo.
package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"flag"
	"html/template"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// The price never comes from the form, where a customer could change it.
const price, currency = 1999, "USD"

//go:embed pages.html
var pagesHTML string

var (
	pages  = template.Must(template.New("").Parse(pagesHTML))
	client = &http.Client{Timeout: 10 * time.Second}
)

type purchase struct {
	Reference, Name, Status, FailureCode string
	OrderToAuthenticate                  string // the order's id, once its customer's bank has asked for 3-D Secure
}

type shop struct {
	ordersURL, paymentURL, apiKey string
	verifier                      *standardwebhooks.Webhook

	// A real shop keeps these in its database, and changes both in one transaction.
	mu        sync.Mutex
	purchases map[string]*purchase // by reference
	seen      map[string]bool      // webhook ids
}

func main() {
	listen := flag.String("listen", "127.0.0.1:8070", "the shop's address")
	ordersURL := flag.String("orders-url", "http://127.0.0.1:8080", "the order API, which is sent $PAYONCE_API_KEY")
	paymentURL := flag.String("payment-url", "", "the payment service, if it is not at -orders-url as in the demo")
	flag.Parse()
	verifier, err := standardwebhooks.NewWebhook(os.Getenv("PAYONCE_WEBHOOK_SECRET"))
	if err != nil {
		log.Fatalf("set PAYONCE_WEBHOOK_SECRET to the secret that payonce signs with: %v", err)
	}
	s := &shop{
		ordersURL: *ordersURL, paymentURL: cmp.Or(*paymentURL, *ordersURL), apiKey: os.Getenv("PAYONCE_API_KEY"), verifier: verifier,
		purchases: map[string]*purchase{}, seen: map[string]bool{},
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { show(w, "checkout", "cart-"+rand.Text()) })
	mux.HandleFunc("POST /purchases/{reference}", s.buy)
	mux.HandleFunc("GET /purchases/{reference}", s.status)
	mux.HandleFunc("GET /purchases/{reference}/authenticate", s.authenticate)
	mux.HandleFunc("POST /webhooks", s.receive)
	handler := http.MaxBytesHandler(http.NewCrossOriginProtection().Handler(mux), 64<<10)
	log.Printf("the shop is at http://%s", *listen)
	log.Fatal((&http.Server{Addr: *listen, Handler: handler, ReadTimeout: 10 * time.Second}).ListenAndServe())
}

// buy places the order. The reference was made with the form and is also the Idempotency-Key,
// so a double click or a reload is one order.
func (s *shop) buy(w http.ResponseWriter, r *http.Request) {
	reference, name := r.PathValue("reference"), r.PostFormValue("name")
	if !strings.HasPrefix(reference, "cart-") { // or a customer could name one of the shop's other invoices
		http.NotFound(w, r)
		return
	}
	s.mu.Lock()
	if s.purchases[reference] == nil { // stored first, since the webhook can come before the answer
		s.purchases[reference] = &purchase{Reference: reference, Name: name, Status: "pending"}
	}
	s.mu.Unlock()

	page := "/purchases/" + url.PathEscape(reference)
	order, _ := json.Marshal(map[string]any{ // strings and a number cannot fail
		"reference": reference, "amount": price, "currency": currency,
		"customer_id": name, "payment_method": r.PostFormValue("payment_method"),
		"return_url": "http://" + r.Host + page, // the customer is here, and can authenticate; a real shop names its own https address
	})
	resp, err := s.call(r.Context(), http.MethodPost, s.ordersURL+"/v1/orders", reference, order)
	if err == nil {
		defer resp.Body.Close()
	}
	switch {
	case err != nil || resp.StatusCode >= 500 || resp.StatusCode == http.StatusTooManyRequests:
		// The order may have been taken all the same, so the next try must have the same key.
		http.Error(w, "The payment service is not answering. Reload this page: you will not pay twice.", http.StatusBadGateway)
	case resp.StatusCode == http.StatusAccepted:
		http.Redirect(w, r, page, http.StatusSeeOther)
	default:
		var problem struct{ Detail string }
		_ = json.NewDecoder(resp.Body).Decode(&problem) // the status says enough if there is no detail
		http.Error(w, "The order was refused ("+resp.Status+"): "+problem.Detail, http.StatusBadRequest)
	}
}

// authenticate sends the customer to their bank's page. Its URL is a secret, so no webhook has it and the shop does not keep it.
func (s *shop) authenticate(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	p := *cmp.Or(s.purchases[r.PathValue("reference")], &purchase{})
	s.mu.Unlock()
	if p.OrderToAuthenticate == "" {
		http.NotFound(w, r)
		return
	}
	resp, err := s.call(r.Context(), http.MethodGet, s.paymentURL+"/v1/payments/"+url.PathEscape(p.OrderToAuthenticate)+"/next-action", "", nil)
	if err == nil {
		defer resp.Body.Close()
	}
	var next struct{ URL string }
	switch {
	case err == nil && resp.StatusCode == http.StatusConflict: // it is done already, or too late
		http.Redirect(w, r, "/purchases/"+url.PathEscape(r.PathValue("reference")), http.StatusSeeOther)
	case err == nil && resp.StatusCode == http.StatusOK && json.NewDecoder(resp.Body).Decode(&next) == nil:
		http.Redirect(w, r, next.URL, http.StatusSeeOther)
	default:
		http.Error(w, "The payment service did not give your bank's page. Reload this one.", http.StatusBadGateway)
	}
}

func (s *shop) call(ctx context.Context, method, address, idempotencyKey string, body []byte) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
		req.Header.Set("Idempotency-Key", idempotencyKey)
	}
	if s.apiKey != "" {
		req.Header.Set("Authorization", "Bearer "+s.apiKey)
	}
	return client.Do(req)
}

func (s *shop) status(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.purchases[r.PathValue("reference")]; p != nil {
		show(w, "purchase", p)
	} else {
		http.NotFound(w, r)
	}
}

// receive answers 2xx to every genuine webhook, even one that it has no use for. Any other answer brings it again.
func (s *shop) receive(w http.ResponseWriter, r *http.Request) {
	var event struct {
		Type string
		Data struct {
			Reference, Status, Currency string
			Amount                      int64
			OrderID                     string `json:"order_id"`
			FailureCode                 string `json:"failure_code"`
		}
	}
	body, err := io.ReadAll(r.Body)
	if err != nil || s.verifier.Verify(body, r.Header) != nil || json.Unmarshal(body, &event) != nil {
		log.Print("refused a webhook that is not signed with our secret")
		http.Error(w, "not a signed webhook", http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	id, data, p := r.Header.Get(standardwebhooks.HeaderWebhookID), event.Data, s.purchases[event.Data.Reference]
	switch isResult := event.Type == "order.paid" || event.Type == "order.failed"; {
	case s.seen[id] || p == nil:
		log.Printf("ignored %q for %q: it is a repeat, or about no purchase of ours", event.Type, data.Reference)
	case isResult && data.Amount == price && data.Currency == currency:
		s.seen[id], p.Status, p.FailureCode = true, data.Status, data.FailureCode
		log.Printf("purchase %q: %s", data.Reference, data.Status) // a real shop ships the goods here, if it is paid
	case event.Type == "order.requires_action": // it can come after the result, so it leaves the status alone
		s.seen[id], p.OrderToAuthenticate = true, data.OrderID
	default: // the type decides: a refund has an amount too, and a dispute has a status
		log.Printf("ignored %q for %q: this shop has no use for it", event.Type, data.Reference)
	}
}

func show(w http.ResponseWriter, page string, data any) {
	w.Header().Set("Cache-Control", "no-store") // each checkout needs a reference of its own
	if err := pages.ExecuteTemplate(w, page, data); err != nil {
		log.Print(err)
	}
}
