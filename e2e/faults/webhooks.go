package faults

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/payonce/e2e/faults/check"
	"example.com/payonce/e2e/faults/proxy"
)

const webhookSecret = "whsec_dGhlIGZhdWx0IHN1aXRlJ3Mgb3duIHNlY3JldA=="

type shopState int

const (
	shopUp shopState = iota
	shopDown
	shopSlow
	shopAnswers500
)

// shop receives the webhooks. Its failures are not incidents, since they must not disturb
// the payments: promise 5 is judged straight through them.
type shop struct {
	network *proxy.Proxy

	mu       sync.Mutex
	state    shopState
	since    time.Time
	log      check.Shop
	accepted map[check.Subject]bool
}

// startNotify runs `payonce notify` beside the pipeline, where the faults reach it too.
func (p *pipeline) startNotify(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p.shop = &shop{network: proxy.New(proxy.Stream), accepted: map[check.Subject]bool{}}
	server := httptest.NewServer(p.shop)
	p.t.Cleanup(server.Close)
	p.t.Cleanup(p.shop.network.Close)
	address, err := p.shop.network.Listen(server.Listener.Addr().String())
	require.NoError(p.t, err)

	// The delays are too short for some webhooks, so that dead letters and their replay are judged too.
	timeout := p.timing.provider
	require.NoError(p.t, startAll(ctx, p.add("notify", "notify", "--webhook-url=http://"+address, "--webhook-secret="+webhookSecret,
		fmt.Sprint("--webhook-timeout=", timeout/2), fmt.Sprint("--webhook-retry-delays=", timeout/2, ",", 2*timeout), "--partitions=2")))
}

func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler) // the connection was cut, and returning would answer 200
	}
	webhook := check.ReadWebhook(webhookSecret, r.Header, body)
	s.mu.Lock()
	state := s.state
	if state == shopUp {
		webhook.Accepted, s.accepted[webhook.Subject()] = true, true
	}
	s.log.Webhooks = append(s.log.Webhooks, webhook)
	s.mu.Unlock()

	if state == shopSlow {
		<-r.Context().Done()
	}
	if state != shopUp {
		w.WriteHeader(http.StatusInternalServerError)
	}
}

func (s *shop) become(state shopState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != shopUp {
		s.log.Failing = append(s.log.Failing, check.Span{From: s.since, To: time.Now()})
	}
	s.state, s.since = state, time.Now()
	if s.network.Refuse(state == shopDown); state == shopDown {
		s.network.Cut()
	}
}

// failInTurn leaves the shop down when ctx ends, so that the pipeline has to come to rest without it.
func (s *shop) failInTurn(ctx context.Context, unit time.Duration) {
	defer s.become(shopDown)
	turns := []shopState{shopUp, shopDown, shopSlow, shopAnswers500, shopUp}
	for turn := 0; ctx.Err() == nil; turn++ {
		s.become(turns[turn%len(turns)])
		sleep(ctx, 6*unit)
	}
}

// missing counts the webhooks that the shop has not accepted. The orders make up for a witness that lags.
func (s *shop) missing(orders []check.Order, due []check.Body) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, order := range orders {
		if order.Status != "pending" && !s.accepted[check.ResultOf(order.ID)] {
			n++
		}
	}
	for _, body := range due {
		if !s.accepted[body.Subject()] {
			n++
		}
	}
	return n
}

func (s *shop) requests() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.log.Webhooks)
}

func (s *shop) evidence() *check.Shop {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &check.Shop{Webhooks: slices.Clone(s.log.Webhooks), Failing: slices.Clone(s.log.Failing)}
}

// payWhileShopFails has an order paid in each of the shop's failures. During the faults,
// a whole turn can pass while the pipeline or notify is stalled, and then proves nothing.
func (p *pipeline) payWhileShopFails(ctx context.Context) {
	for _, state := range []shopState{shopDown, shopSlow, shopAnswers500} {
		p.shop.become(state)
		before := p.shop.requests()
		require.NoError(p.t, p.awaitEnd(ctx, p.place(ctx, check.Healthy)), "an order while the shop fails")
		for state != shopDown && p.shop.requests() == before {
			require.True(p.t, sleep(ctx, 20*time.Millisecond), "no webhook reaches the shop")
		}
	}
}

// drainWebhooks brings the shop back at last, and replays dead letters until every webhook has arrived.
// When none has for long, it gives up, and the checker names the rest.
func (p *pipeline) drainWebhooks(ctx context.Context) {
	paying, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p.payWhileShopFails(paying)
	orders, err := p.orders(paying, "")
	require.NoError(p.t, err)

	p.shop.become(shopUp)
	fewest, moved := math.MaxInt, time.Now()
	for ; time.Since(moved) < patience/2 && ctx.Err() == nil; sleep(ctx, 2*p.timing.poll()) {
		switch left := p.shop.missing(orders, p.witness.Bodies()); {
		case left == 0:
			return
		case left < fewest:
			fewest, moved = left, time.Now()
		default:
			if out, err := p.command(ctx, "webhooks", "replay", "--all").CombinedOutput(); err != nil {
				p.trouble("payonce webhooks replay: %v: %s", err, out)
			}
		}
	}
}
