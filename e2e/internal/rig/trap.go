package rig

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"example.com/payonce/internal/testenv"
)

// Trap holds one call before the provider sees it.
type Trap struct {
	t      testing.TB
	op     Op
	amount int64
	caught chan *Request
}

// Trap holds the order's next call of a kind. Several traps for one kind spring in turn.
func (p *Pipeline) Trap(op Op, o *Order) *Trap {
	trap := &Trap{t: p.t, op: op, amount: o.Amount, caught: make(chan *Request, 1)}
	p.Provider.mu.Lock()
	defer p.Provider.mu.Unlock()
	p.Provider.traps = append(p.Provider.traps, trap)
	return trap
}

// Wait returns the call. Its caller waits until Pass, Reply, Drop or FailForGood.
func (t *Trap) Wait() *Request {
	t.t.Helper()
	select {
	case r := <-t.caught:
		return r
	case <-time.After(testenv.Patience):
		t.t.Fatalf("no %s reached the provider", t.op)
		return nil
	}
}

// Request is one call to the provider.
type Request struct {
	provider *Provider
	in       *http.Request
	body     string
	op       Op
	amount   int64
	arrived  time.Time
	answer   Answer // its status is 0 while there is none
	reply    chan Answer
}

// Answers that a test can give in the provider's place.
var (
	// Busy spends an attempt at once and says nothing about the money.
	Busy = Answer{Status: http.StatusConflict, Body: `{"error":{"type":"invalid_request_error","code":"idempotency_key_in_use"}}`}
	// RetryableDecline and FinalDecline are the issuer's refusals.
	RetryableDecline = Answer{Status: http.StatusPaymentRequired, Body: `{"error":{"type":"card_error","code":"processing_error"}}`}
	FinalDecline     = Answer{Status: http.StatusPaymentRequired, Body: `{"error":{"type":"card_error","code":"card_declined"}}`}
	// GatewayTimeout comes from something on the way, so the call may yet arrive.
	GatewayTimeout = Answer{Status: http.StatusGatewayTimeout}

	serverError = Answer{Status: http.StatusInternalServerError, Body: `{"error":{"type":"api_error"}}`}
)

// Deliver lets the provider act on the call, even if its caller has gone, and returns the
// status of the answer. The caller does not get that answer yet.
func (r *Request) Deliver() int {
	p := r.provider
	p.mu.Lock()
	replayed, doomed := p.cached[r.in.Header.Get("Idempotency-Key")], r.op == Confirm && p.doomed[r.amount]
	p.mu.Unlock()
	if replayed || doomed {
		r.answer = serverError
		if replayed {
			r.answer.Header = http.Header{"Idempotent-Replayed": {"true"}}
		}
		return r.answer.Status
	}
	return r.CarryOut()
}

// CarryOut is Deliver even after FailForGood, since a provider may do later what it has answered with a 500.
func (r *Request) CarryOut() int {
	p := r.provider
	var headers []string
	for name := range r.in.Header {
		headers = append(headers, name+": "+r.in.Header.Get(name))
	}
	answer, err := Try(r.in.Method, p.mock+r.in.URL.RequestURI(), r.body, headers...)
	if err != nil {
		return 0 // the mock lost the reply
	}
	var intent struct{ ID string }
	if r.op == Create && json.Unmarshal([]byte(answer.Body), &intent) == nil {
		p.mu.Lock()
		p.amounts[intent.ID] = r.amount
		p.mu.Unlock()
	}
	r.answer = answer
	return answer.Status
}

// Pass lets the call go on as if it had only been slow.
func (r *Request) Pass() {
	if r.answer.Status == 0 {
		r.Deliver()
	}
	r.Reply(r.answer)
}

// Reply answers the caller, whatever the provider did or will do with the call.
func (r *Request) Reply(answer Answer) { r.reply <- answer }

// Drop closes the caller's connection without an answer.
func (r *Request) Drop() { r.Reply(Answer{}) }

// FailForGood answers 500, to this call and to any other with its idempotency key.
func (r *Request) FailForGood() {
	r.provider.mu.Lock()
	r.provider.cached[r.in.Header.Get("Idempotency-Key")] = true
	r.provider.mu.Unlock()
	r.Reply(serverError)
}
