package rig

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Op is a kind of call to the provider.
type Op string

// The calls that a payment makes.
const (
	Create   Op = "create"
	Confirm  Op = "confirm"
	Retrieve Op = "retrieve"
	Cancel   Op = "cancel"
	Capture  Op = "capture"
	Refund   Op = "refund"

	ListIntents Op = "list"
	// These two belong to an order if they name its intent, and to none if they scan the account.
	ListRefunds  Op = "list refunds"
	ListDisputes Op = "list disputes"
)

// Provider is `payonce provider` behind an HTTP proxy, which notes each call and can hold a chosen one.
type Provider struct {
	URL string // the proxy's

	t       testing.TB
	mock    string
	closing chan struct{}

	mu      sync.Mutex
	amounts map[string]int64 // by intent id
	cached  map[string]bool  // the idempotency keys that replay a 500
	doomed  map[int64]bool   // the amounts whose every confirm gets a 500
	traps   []*Trap
	calls   []*Request

	webhookURL string
	held       map[int64][]Webhook // by the amounts whose webhooks are kept back
}

func startProvider(t testing.TB, webhooks bool) *Provider {
	p := &Provider{
		t: t, closing: make(chan struct{}),
		amounts: map[string]int64{}, cached: map[string]bool{}, doomed: map[int64]bool{}, held: map[int64][]Webhook{},
	}
	var env []string
	if webhooks {
		relay := httptest.NewServer(http.HandlerFunc(p.relayWebhook))
		t.Cleanup(relay.Close)
		env = []string{Webhooks, "PAYONCE_PROVIDER_WEBHOOK_URL=" + relay.URL}
	}
	p.mock = Exec(t, env, "provider", "--listen", "127.0.0.1:0").URL()
	server := httptest.NewServer(http.HandlerFunc(p.serve))
	t.Cleanup(func() {
		close(p.closing)
		server.Close()
	})
	p.URL = server.URL
	return p
}

// SetFaults replaces the mock's switches with those in a JSON object.
func (p *Provider) SetFaults(switches string) {
	p.t.Helper()
	answer := Call(p.t, http.MethodPut, p.mock+"/mock/faults", switches)
	require.Equal(p.t, http.StatusOK, answer.Status, answer.Body)
}

// FailEveryConfirm answers 500 to each confirm of this order, and works for all others.
func (p *Provider) FailEveryConfirm(o *Order) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.doomed[o.Amount] = true
}

// Calls is when each call of a kind arrived, for these orders or else for all.
func (p *Provider) Calls(op Op, orders ...*Order) (times []time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.calls {
		if r.op == op && (orders == nil || slices.ContainsFunc(orders, func(o *Order) bool { return o.Amount == r.amount })) {
			times = append(times, r.arrived)
		}
	}
	return times
}

// CallCount is how many calls of any kind have arrived.
func (p *Provider) CallCount() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.calls)
}

func (p *Provider) serve(w http.ResponseWriter, in *http.Request) {
	body, err := io.ReadAll(in.Body)
	if err != nil {
		return // the caller has gone
	}
	r := &Request{provider: p, in: in.Clone(in.Context()), body: string(body), reply: make(chan Answer, 1)}
	if trap := p.note(r); trap == nil {
		r.Pass()
	} else {
		trap.caught <- r
	}
	var answer Answer
	select {
	case answer = <-r.reply:
	case <-p.closing:
	}
	if answer.Status == 0 {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), answer.Header)
	w.WriteHeader(answer.Status)
	_, _ = io.WriteString(w, answer.Body)
}

// note works out whose call this is, and returns the trap that it springs.
func (p *Provider) note(r *Request) *Trap {
	p.mu.Lock()
	defer p.mu.Unlock()
	intent, action, _ := strings.Cut(strings.TrimPrefix(r.in.URL.Path, "/v1/payment_intents/"), "/")
	form, _ := url.ParseQuery(r.body)
	switch {
	case r.in.Method == http.MethodPost && r.in.URL.Path == "/v1/refunds":
		r.op, r.amount = Refund, p.amounts[form.Get("payment_intent")]
	case r.in.URL.Path == "/v1/refunds":
		r.op, r.amount = ListRefunds, p.amounts[r.in.URL.Query().Get("payment_intent")]
	case r.in.URL.Path == "/v1/disputes":
		r.op, r.amount = ListDisputes, p.amounts[r.in.URL.Query().Get("payment_intent")]
	case r.in.Method == http.MethodPost && r.in.URL.Path == "/v1/payment_intents":
		r.op = Create
		r.amount, _ = strconv.ParseInt(form.Get("amount"), 10, 64)
	case r.in.URL.Path == "/v1/payment_intents":
		r.op = ListIntents
	case action == "":
		r.op, r.amount = Retrieve, p.amounts[intent]
	default:
		r.op, r.amount = Op(action), p.amounts[intent]
	}
	r.arrived = time.Now()
	p.calls = append(p.calls, r)

	at := slices.IndexFunc(p.traps, func(t *Trap) bool { return t.op == r.op && t.amount == r.amount })
	if at < 0 {
		return nil
	}
	trap := p.traps[at]
	p.traps = slices.Delete(p.traps, at, at+1)
	return trap
}
