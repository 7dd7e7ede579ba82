package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"example.com/payonce/e2e/faults/check"
)

const (
	clients       = 512 // orders being sent at once; the rest wait, and catch up later
	clientTimeout = 3 * time.Second
)

// book is the clients' own log of what the order API accepted.
type book struct {
	customers atomic.Int64
	resends   atomic.Int64
	dealt     atomic.Int64 // orders that sendOrders has drawn

	mu       sync.Mutex
	accepted []check.Accepted
	broken   map[string]check.Content
	requests []check.Request
	happened map[string]int // by operation
}

func (b *book) note(request check.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.requests = append(b.requests, request)
}

func (b *book) requestsSoFar() []check.Request {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.requests)
}

// refunded returns the orders for which somebody has asked for a refund.
func (b *book) refunded() map[string]bool {
	orders := map[string]bool{}
	for _, r := range b.requestsSoFar() {
		if r.Action == check.AskRefund || r.Action == check.RefundByHand {
			orders[r.OrderID] = true
		}
	}
	return orders
}

func (b *book) count(operation string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.happened == nil {
		b.happened = map[string]int{}
	}
	b.happened[operation]++
}

func (b *book) add(line check.Accepted) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accepted = append(b.accepted, line)
	if b.broken == nil {
		b.broken = map[string]check.Content{}
	}
	if line.PaymentMethod == check.Broken {
		b.broken[line.ID] = line.Content
	}
}

func (b *book) lines() []check.Accepted {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.accepted)
}

// troubledMethods share the orders that are not healthy.
var troubledMethods = []string{
	check.Declined, check.NoFunds, check.Authentication, check.FlakyOnce, check.FlakyOnce, check.FlakyTwice,
	check.Broken, check.Broken, check.LostReply, check.Slow,
}

// sampleOrder includes currencies whose minor unit is unusual, here or at the provider.
func sampleOrder(dice *rand.Rand, troubled float64) check.Content {
	order := check.Content{Amount: 100 + dice.Int64N(50_000), PaymentMethod: check.Healthy}
	order.Currency = pick(dice, []string{"USD", "USD", "EUR", "JPY", "UGX", "KWD"})
	if order.Currency == "KWD" {
		order.Amount *= 10
	}
	if dice.Float64() < troubled {
		order.PaymentMethod = pick(dice, troubledMethods)
	}
	return order
}

func pick[T any](dice *rand.Rand, from []T) T { return from[dice.IntN(len(from))] }

// sendOrders sends the trial's orders until stop ends, and returns when each has been answered or ctx ends.
// What their clients go on to do is left to p.followUps.
func (p *pipeline) sendOrders(ctx, stop context.Context, tr trial) {
	var sending sync.WaitGroup
	defer sending.Wait()
	dice, slots, began := rand.New(rand.NewPCG(tr.seed, 1)), make(chan struct{}, clients), time.Now()
	var deck []*operation
	for sent := 0; sleep(stop, 50*time.Millisecond); {
		for due := int(time.Since(began).Seconds() * float64(tr.rate)); sent < due; sent++ {
			select {
			case slots <- struct{}{}:
			case <-stop.Done():
				return
			}
			order, twice := sampleOrder(dice, tr.troubled), dice.IntN(50) == 0
			order.CustomerID = p.newCustomer()
			p.book.dealt.Add(1)
			var op *operation
			if dice.Float64() < tr.operations {
				if len(deck) == 0 {
					deck = shuffledOperations(dice)
				}
				op, deck = deck[0], deck[1:]
				order = p.prepare(op, order)
			}
			luck := dice.Uint64()
			sending.Go(func() {
				defer func() { <-slots }()
				if id := p.send(ctx, order); id != "" && op != nil {
					p.followUp(op, client{p, id, order, rand.New(rand.NewPCG(tr.seed, luck))})
				}
			})
			if twice {
				sending.Go(func() { p.send(ctx, order) })
			}
			// Some invoices are billed twice at once. After a loss of both databases both could be paid, so only the seeded faults have them.
			if hasRival(order) && tr.instead == nil {
				sending.Go(func() { p.send(ctx, order.Rival()) })
			}
		}
	}
}

func hasRival(order check.Content) bool { return order.Amount%50 == 0 }

func (p *pipeline) newCustomer() string { return fmt.Sprint("customer-", p.book.customers.Add(1)) }

// place sends one new order and returns its id.
func (p *pipeline) place(ctx context.Context, method string) string {
	return p.send(ctx, check.Content{CustomerID: p.newCustomer(), Amount: 1999, Currency: "USD", PaymentMethod: method})
}

// send repeats an order under one key until it is accepted, or is refused because its rival was.
func (p *pipeline) send(ctx context.Context, order check.Content) (id string) {
	return p.sendTo(ctx, order, func() *process { return p.any("order") })
}

func (p *pipeline) sendTo(ctx context.Context, order check.Content, pick func() *process) (id string) {
	body := struct {
		check.Content
		Reference string `json:"reference,omitempty"`
	}{order, order.Invoice()}
	var answer check.Order
	err := insist(ctx, func(ctx context.Context) error {
		err := call(ctx, http.MethodPost, pick().url()+"/v1/orders", body, &answer, "Idempotency-Key", "key-of-"+order.CustomerID)
		if !isFinal(err) {
			p.book.resends.Add(1)
		}
		return err
	})
	if err == nil {
		p.book.add(check.Accepted{ID: answer.ID, Content: order, At: time.Now()})
		return answer.ID
	}
	if no, refused := errors.AsType[refusal](err); !refused || no.status != http.StatusConflict || !hasRival(order) {
		p.trouble("the order %v was never accepted: %v", order, err)
	}
	return ""
}
