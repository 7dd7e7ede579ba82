package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"example.com/payonce/e2e/faults/check"
)

// followUps are the clients that still have something to do about their orders. They go on while the pipeline drains.
type followUps struct {
	ctx     context.Context
	cancel  context.CancelFunc
	group   sync.WaitGroup
	running atomic.Int64
}

func (f *followUps) end() {
	f.cancel()
	f.group.Wait()
}

func (p *pipeline) followUp(op *operation, c client) {
	p.followUps.running.Add(1)
	p.followUps.group.Go(func() {
		defer p.followUps.running.Add(-1)
		if op.follow(p.followUps.ctx, c) {
			p.book.count(op.name)
		}
	})
}

// ask repeats a cancel, a capture or a refund until it is answered or ctx ends, and notes it in the book.
func (p *pipeline) ask(ctx context.Context, r check.Request) check.Request {
	path, body, header := "/v1/orders/"+r.OrderID+"/"+string(r.Action), any(nil), []string(nil)
	if r.Amount > 0 {
		body = map[string]int64{"amount": r.Amount}
	}
	if r.Action == check.AskRefund {
		path, header = path+"s", []string{"Idempotency-Key", r.Key}
	}
	err := insist(ctx, func(ctx context.Context) error {
		err := call(ctx, http.MethodPost, p.any("order").url()+path, body, &r.Told, header...)
		r.InDoubt = r.InDoubt || !isFinal(err)
		return err
	})
	r.Accepted, r.At = err == nil, time.Now()
	p.book.note(r)
	if no, refused := errors.AsType[refusal](err); refused && no.status == http.StatusBadRequest {
		p.trouble("%s: %v", path, err)
	}
	return r
}

// client is the shop, the customer and the provider's staff, for one order. Each method reports whether it got its way.
type client struct {
	p  *pipeline
	id string
	check.Content
	dice *rand.Rand
}

// newClient places an order for a staged accident.
func (p *pipeline) newClient(ctx context.Context, method string, t terms) client {
	order := p.prepare(&operation{method: method, terms: t}, check.Content{CustomerID: p.newCustomer(), Amount: 1999, Currency: "USD"})
	return client{p: p, id: p.send(ctx, order), Content: order}
}

// await waits until the order API shows a phase or a status, or the order has ended otherwise.
func (c client) await(ctx context.Context, want string) (order check.Order, reached bool) {
	if c.p.board.await(ctx, c.id, want) != want {
		return order, false
	}
	err := insist(ctx, func(ctx context.Context) (err error) {
		if order, err = c.p.order(ctx, c.id); err == nil && order.Status == "pending" && order.Phase != want {
			return errors.New("the order API lags")
		}
		return err
	})
	return order, err == nil && (order.Status == want || order.Phase == want)
}

func (c client) reaches(ctx context.Context, want string) bool {
	_, reached := c.await(ctx, want)
	return reached
}

// dawdle waits for a random time up to most.
func (c client) dawdle(ctx context.Context, most time.Duration) bool {
	return sleep(ctx, time.Duration(c.dice.Int64N(int64(most))))
}

// part is a share of the order's amount. It ends in 0, as Stripe demands of the dinar.
func (c client) part(percent int64) int64 { return c.Amount * percent / 1000 * 10 }

func (c client) cancel(ctx context.Context) bool {
	return c.p.ask(ctx, check.Request{OrderID: c.id, Action: check.AskCancel}).Accepted
}

func (c client) capture(ctx context.Context, amount int64) bool {
	return c.p.ask(ctx, check.Request{OrderID: c.id, Action: check.AskCapture, Amount: amount}).Accepted
}

func (c client) refund(ctx context.Context, key string, amount int64) bool {
	return c.p.ask(ctx, check.Request{OrderID: c.id, Action: check.AskRefund, Key: key + "-of-" + c.id, Amount: amount}).Accepted
}

// refundTwice asks for two refunds of one amount at once.
func (c client) refundTwice(ctx context.Context, amount int64) (first, second bool) {
	return atOnce(func() bool { return c.refund(ctx, "first", amount) }, func() bool { return c.refund(ctx, "second", amount) })
}

func atOnce(a, b func() bool) (bool, bool) {
	other := make(chan bool)
	go func() { other <- b() }()
	return a(), <-other
}

// authenticate takes the customer through the provider's 3-D Secure page.
func (c client) authenticate(ctx context.Context, outcome check.Action) bool {
	var next struct{ URL string }
	if !c.reaches(ctx, "requires_action") || insist(ctx, func(ctx context.Context) error {
		return call(ctx, http.MethodGet, c.p.any("payment").url()+"/v1/payments/"+c.id+"/next-action", nil, &next)
	}) != nil {
		return false
	}
	page, err := url.Parse(next.URL)
	if err != nil {
		c.p.trouble("the next action of order %s is no URL", c.id)
		return false
	}
	return c.atProvider(ctx, check.Request{Action: outcome}, page.RequestURI(), url.Values{"outcome": {string(outcome)}})
}

func (c client) refundByHand(ctx context.Context, intentID string, amount int64) bool {
	return c.atProvider(ctx, check.Request{Action: check.RefundByHand, Amount: amount}, "/v1/refunds",
		url.Values{"payment_intent": {intentID}, "amount": {strconv.FormatInt(amount*check.ProviderUnits(c.Currency), 10)}})
}

// atProvider tries once, since a second try could do the same again.
func (c client) atProvider(ctx context.Context, r check.Request, path string, form url.Values) bool {
	err := c.p.callProvider(ctx, http.MethodPost, path, form, nil)
	r.OrderID, r.Accepted, r.InDoubt, r.At = c.id, err == nil, !isFinal(err), time.Now()
	c.p.book.note(r)
	return r.Accepted
}

// closeDispute wins or loses the dispute of an intent.
func (c client) closeDispute(ctx context.Context, intentID string, win bool) bool {
	return insist(ctx, func(ctx context.Context) error {
		disputes, err := c.p.providerList(ctx, "disputes", "payment_intent="+intentID)
		switch {
		case err != nil:
			return err
		case len(disputes) == 0:
			return errors.New("no dispute yet")
		case win:
			return c.p.callProvider(ctx, http.MethodPost, "/v1/disputes/"+disputes[0].ID, url.Values{"evidence[uncategorized_text]": {"winning_evidence"}}, nil)
		}
		return c.p.callProvider(ctx, http.MethodPost, "/v1/disputes/"+disputes[0].ID+"/close", nil, nil)
	}) == nil
}
